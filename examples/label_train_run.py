"""Create a custom detector: label images, train on them, and run the trained model."""

import argparse
from pathlib import Path

import lookonce as lo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a directory of images, unlabeled or with labels in any supported format")
parser.add_argument("source", help="an image, a directory or a video to run the trained model on")
parser.add_argument("--propose", metavar="A,B", help="first label the images with these classes of the objects model")
parser.add_argument("--epochs", type=int, help="number of epochs (default: train for five minutes)")
arguments = parser.parse_args()

if arguments.propose:
    proposals = lo.watch(arguments.data, "objects", only=arguments.propose)
    lo.save(proposals, arguments.data / "proposals.jsonl")
    print(f"The images are now model-labelled. To accept or correct the labels: lookonce serve {arguments.data}")

# The task is inferred from the labels.
model_directory = lo.train(arguments.data, epochs=arguments.epochs)
print(f"The model and its report are in {model_directory}")

for frame, detections in lo.watch(arguments.source, model_directory):
    print(f"{frame.source}, frame {frame.index}: {detections.counts()}")

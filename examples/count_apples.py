"""Count the apples in each image, or any other of the 80 COCO classes."""

import argparse

import lookonce as lo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="an image or a directory of images")
parser.add_argument("class_name", nargs="?", default="apple", help="the class to count (default: %(default)s)")
arguments = parser.parse_args()

model = lo.load("objects", only=arguments.class_name, threshold=0.4)
for frame, detections in lo.watch(arguments.source, model):
    print(f"{frame.source}: {len(detections)}")

"""Count the blinks of each face."""

import argparse
from collections import Counter

import lookonce as lo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a video file, a stream URL, or 0 for the camera")
arguments = parser.parse_args()

blink_counts = Counter()
for frame, faces in lo.watch(arguments.source, "face-mesh"):
    for face in faces:
        # "blink" is true only in the frame in which the eyes reopen.
        if face["blink"]:
            blink_counts[face.id] += 1
            print(f"{frame.time:.1f} s: face {face.id}, blink {blink_counts[face.id]}")

"""Count the squats of each person. Angles are measured in the image plane, so film from the side."""

import argparse
from collections import Counter

import lookonce as lo

# Knee angles. The gap between them is hysteresis, so that jitter does not count a squat twice.
MAX_SQUATTING_DEGREES = 110
MIN_STANDING_DEGREES = 160

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a video file, a stream URL, or 0 for the camera")
arguments = parser.parse_args()

squat_counts = Counter()
squatting_ids = set()
for frame, people in lo.watch(arguments.source, "pose"):
    for person in people:
        # The angle of an occluded knee is NaN, which fails both comparisons.
        knee_angles = [person.angle("left_knee"), person.angle("right_knee")]
        if any(angle < MAX_SQUATTING_DEGREES for angle in knee_angles):
            squatting_ids.add(person.id)
        elif any(angle > MIN_STANDING_DEGREES for angle in knee_angles) and person.id in squatting_ids:
            squatting_ids.remove(person.id)
            squat_counts[person.id] += 1
            print(f"{frame.time:.1f} s: person {person.id}, squat {squat_counts[person.id]}")

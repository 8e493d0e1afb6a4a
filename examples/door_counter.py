"""Count the people who cross a line, in each direction. With a camera, press Ctrl-C to stop and print the result."""

import argparse

import lookonce as lo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a video file, a stream URL, or 0 for the camera")
parser.add_argument(
    "--line",
    nargs=4,
    type=float,
    default=[0.5, 0, 0.5, 1],
    metavar=("X1", "Y1", "X2", "Y2"),
    help="the line's end points, in pixels or in fractions of the image size",
)
arguments = parser.parse_args()

results = lo.watch(arguments.source, "objects", only="person")
counts = lo.count(results, line=arguments.line)
for event in counts.events:
    print(f"{event.time:.1f} s: person {event.id} went {event.direction}")
print(f"{len(counts.events)} crossings")

"""Map hand gestures to media player commands. A gesture triggers once, after it has been held for half a second."""

import argparse

import lookonce as lo

COMMANDS = {"open_palm": "play", "fist": "pause", "pointing": "next", "thumb_up": "louder", "thumb_down": "quieter"}
MIN_HOLD_SECONDS = 0.5

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a video file, a stream URL, or 0 for the camera")
arguments = parser.parse_args()

current_gesture = None
handled_gesture = None
start_time = 0.0
for frame, hands in lo.watch(arguments.source, "hands"):
    # The first hand is the one that has been tracked longest.
    gesture = hands[0]["gesture"] if hands else None
    if gesture != current_gesture:
        current_gesture = gesture
        start_time = frame.time
    if gesture != handled_gesture and frame.time - start_time >= MIN_HOLD_SECONDS:
        handled_gesture = gesture
        if gesture in COMMANDS:
            # Send a key press or call the player's API here.
            print(f"{frame.time:.1f} s: {COMMANDS[gesture]}")

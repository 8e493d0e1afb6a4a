"""Attributes derived from keypoints: head pose, eye state, blinks, gestures and joint angles.

They are stored in `Found.readings`.
"""

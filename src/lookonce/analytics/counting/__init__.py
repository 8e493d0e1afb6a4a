"""Line crossings and zone dwell time, computed from tracks."""

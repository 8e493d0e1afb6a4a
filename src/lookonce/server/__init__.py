"""The web app and its HTTP and WebSocket API."""

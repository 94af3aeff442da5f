"""From the user's photos and videos to files of depth."""

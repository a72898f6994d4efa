"""Files: data sets in, features out, and saved sketches both ways."""

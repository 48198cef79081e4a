"""The screen and the judge: loading, conversion and forward passes."""

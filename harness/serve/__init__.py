"""`harness serve`: a chat endpoint, a training queue, and TTRL behind a retention gate."""

"""The terms of a reward, in a file for each paper. `environment` adds them up."""

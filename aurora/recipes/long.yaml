# For those who can wait: the paper's full width, on free pictures. No download; 5 to 20 minutes.

"""The embedded model: llama.cpp's server in a child process, and the download and conversion of its weights."""

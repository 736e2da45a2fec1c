//! Binaries of unusual shapes: firmware, MinGW, stripped and damaged files.

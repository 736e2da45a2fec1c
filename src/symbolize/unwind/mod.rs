//! From a thread's registers and memory to its stack.

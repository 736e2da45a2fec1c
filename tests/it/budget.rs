//! Work and answers when modules do not fit in the memory budget.

/* Built twice, with the header reached through two folders. */
#include "shared.h"
extern "C" int NAME(int x) { return shared(x) + 1; }

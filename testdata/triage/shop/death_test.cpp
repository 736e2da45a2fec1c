// Tests that pass because their children die.

#include <cassert>
#include <gtest/gtest.h>

int *volatile no_cart;
void reserve(int items) { assert(items > 5); }

TEST(ShopDeathTest, Assertion) { EXPECT_DEATH(reserve(1), "items > 5"); }
TEST(ShopDeathTest, SegmentationFault) { EXPECT_DEATH(*no_cart = 1, ""); }
TEST(Shop, Aborted) { EXPECT_DEATH(abort(), ""); }

// Counts and sorts made-up words on two threads: templates, callbacks from the C library, the vDSO.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace words {

std::string invent(unsigned &seed) {
  seed = seed * 1664525 + 1013904223;
  return "word " + std::to_string(seed % 20000);
}

__attribute__((noinline)) std::vector<int> count(unsigned seed) {
  std::map<std::string, int> counts;
  for (int round = 0; round < 40000; round++)
    counts[invent(seed)]++;
  std::vector<int> totals;
  for (auto &[word, total] : counts)
    totals.push_back(total);
  return totals;
}

__attribute__((noinline)) void rank(std::vector<int> &totals) {
  auto compare = [](const void *a, const void *b) { return *(const int *)a - *(const int *)b; };
  std::qsort(totals.data(), totals.size(), sizeof(int), compare);
  std::sort(totals.rbegin(), totals.rend());
}

void work(unsigned seed) {
  for (int round = 0; round < 12; round++) {
    auto totals = count(seed + round);
    rank(totals);
    for (int tick = 0; tick < 20000; tick++)
      std::chrono::steady_clock::now();
  }
}

} // namespace words

int main() {
  std::thread other(words::work, 1);
  words::work(2);
  other.join();
}

// The standard library's containers, much of which folds. The tests that have a compiler build it.
#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

template <int N> struct Tag {
    int value;
};

template <int N> __attribute__((noinline)) int exercise(int count) {
    std::vector<Tag<N> *> pointers(count);
    std::map<int, std::shared_ptr<Tag<N>>> ordered;
    std::unordered_map<std::string, Tag<N>> hashed;
    std::deque<Tag<N>> queue;
    for (int i = 0; i < count; i++) {
        ordered[i] = std::make_shared<Tag<N>>();
        pointers.push_back(ordered[i].get());
        hashed[std::to_string(i)].value = N;
        queue.push_front({i});
    }
    std::sort(pointers.begin(), pointers.end());
    return pointers.size() + hashed.size() + queue.size();
}

int main(int count, char **) {
    return exercise<1>(count) + exercise<2>(count) + exercise<3>(count);
}

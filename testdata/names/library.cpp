// Instantiates much of the standard library. A test compiles it and compares the names.
#include <algorithm>
#include <chrono>
#include <coroutine>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <variant>
#include <vector>

struct Item {
    int price;
    std::string name;
    auto operator<=>(const Item &) const = default;
};

template <class T> struct Task {
    struct promise_type {
        Task get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_value(T) {}
        void unhandled_exception() {}
    };
};

Task<int> later(int value) { co_return value; }

inline int ranges(std::vector<Item> &items, std::map<int, Item> &index) {
    using namespace std::views;
    std::ranges::sort(items, {}, &Item::price);
    int sum = std::ranges::count_if(items, [](auto &item) { return item.price > 2; });
    for (int price : items | transform(&Item::price) | filter([](int n) { return n & 1; }) | take(3)) sum += price;
    for (int key : index | keys | take_while([]<class T>(T n) { return n < 3; })) sum += key;
    for (auto word : items[0].name | split(' ')) sum += std::ranges::distance(word);
    return sum;
}

int use(std::vector<Item> &items, std::map<int, Item> &index) {
    using namespace std::chrono;
    std::variant<int, std::string, Item> left = Item{}, right = 3;
    std::visit([](auto &&, auto &&) {}, left, right);
    std::function<int(int)> add = std::bind(std::plus<>{}, 1, std::placeholders::_1);
    auto tuple = std::tuple_cat(std::tuple{1, 2.0}, std::pair{'a', std::string()});
    int sum = std::apply([](auto &&...parts) { return (sizeof parts + ...); }, tuple);
    sum += duration_cast<milliseconds>(1s + 2.5min).count() + std::async(add, 1).get();
    return sum + ranges(items, index) + (left < right) + (std::optional<Item>() == items[0]);
}

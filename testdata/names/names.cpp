// One function for each kind of name that LLVM and GNU spell differently.
#include <cstddef>

namespace shop {
struct Item {
    struct Label {};
    void sell(int) {}
    static void list(const Label &) {}
    struct { void first() {} } one;
    struct { void second() {} } two;
};
enum class Size { small, large };
template <class... T> struct Basket {};
template <class T> struct Trait { static constexpr bool value = true; using type = T; };
template <bool> struct Enable { using type = void; };
template <class> struct Callback {};

struct Shelf {
    template <class T> Shelf(T, int) {}
    template <class T> Shelf(const T &) {}
    template <class... T> Shelf(Size, T &&...) {}
    template <class T> Shelf(T, char) { [](int) {}(1); }
    template <class T> bool operator<(T) const { return true; }
    template <class T> operator T *() const { return nullptr; }
    virtual ~Shelf() {}
};

template <class... T> void forward(T &&...) {}
template <class... T> void view(const T &...) {}
template <class... T> void traits(Basket<Trait<T>...>) {}
template <class... T> void nested(Basket<Trait<int>, T...>) {}
template <long, unsigned, unsigned long, long long, char, Size, bool> void literals() {}
template <void (*)(const Item::Label &)> void address() {}
template <class T> typename T::Label *member() { return nullptr; }
template <class T> typename Enable<Trait<T>::value && !Trait<T *>::type>::type never();
template <class T> typename Enable<Trait<T>::value || !Trait<T *>::value>::type either(T) {}
template <class F> void call(F &&f) { f(Item()); }
template <class T> int local(T) { return [] { return 1; }() + [](T *) { return 2; }(nullptr); }

void labels(Item *, const Item::Label &) {}
void callbacks(Callback<Item(int)>, Callback<void(int) &&>, Item (*)(Size)) {}
void declarators(void (Item::*)(int), int Item::*, int (&)[3], std::nullptr_t, ...) {}
void operator""_coins(const char *) {}
inline namespace __attribute__((abi_tag("v2"))) current { struct Coin {}; }
Coin mint() { return {}; }
namespace { void hidden() {} }

struct Till { virtual void open() {} };
struct Counter : Shelf, Till { Counter() : Shelf(1.5) {} void open() override {} };

void use() {
    Item item;
    int number = 0;
    item.one.first(), item.two.second();
    Shelf a(item, 1), b(item), c(Size::small), d(Size::small, item, 1, "text"), e(1.5, 'c');
    (void)(a < 1), (void)static_cast<int *>(a);
    forward(), forward(item, Item(), number, "text", hidden), view(item, 1, &number, "text");
    traits(Basket<Trait<int>, Trait<Item>>()), traits(Basket<>()), nested<>({});
    literals<-1, 2, 3, 4, 'a', Size::large, true>();
    address<&Item::list>(), member<Item>(), either(1), local(item);
    auto take = [](Item) {};
    call(take), call([](const Item &) {});
    Counter();
}
}

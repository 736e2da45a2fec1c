// C++20 and C++23, and the rarer productions of the Itanium mangling. It includes no headers, so
// that every name in it is its own.
using size_t = decltype(sizeof 0);
void *operator new(size_t, void *) noexcept;
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> concept Small = sizeof(T) <= 8;
template <class A, class B> concept Same = is_same<A, B>;
template <int> struct Int {};
template <class...> struct List {};

struct Item {
    int count, sizes[3];
    static int total;
    int price(int) const & { return 0; }
    void drop() {}
    template <class T> T echo(T value) { return value; }
    int operator()(int) const { return 0; }
    int operator[](int) { return 0; }
    int take(this Item &, int) { return 0; }
    template <class Self> int any(this Self &&) { return 0; }
    template <class> struct Inner { using type = int; static constexpr int value = 1; };
};
union Either { int whole; float real; };
enum class Size { small, large = -3 };
Item item;
int numbers[4];
void note(int);

// Constraints.
template <Small T> void by_concept(T) {}
template <Small... T> void by_pack(T &&...) {}
template <class... T> requires (Small<T> && ...) void by_fold(T...) {}
template <Same<int> T, Small auto N> void by_placeholder(T, Small auto) {}
template <class... T> void by_trailing(T...) requires (Small<T> && ...) && (sizeof...(T) > 0) {}
template <class T> void by_expression(T) requires requires(T a, T *b) {
    a + 1;
    { *b } noexcept -> Same<T &>;
    typename List<T>;
    requires Small<T> || (sizeof(T) > 3);
} {}
template <class T> struct Box {
    template <class U> requires Same<T, U> Box(U) {}
    Box() requires Small<T> {}
    template <Small U> operator U() const { return {}; }
    template <class U> operator Box<U *>() const { return {}; }
    friend void peek(Box) requires Small<T> {}
    void operator<(auto) {}
    void operator<<(auto) {}
};

// Template arguments that are values.
template <size_t N> struct Text {
    char bytes[N];
    constexpr Text(const char (&text)[N]) { for (size_t i = 0; i < N; i++) bytes[i] = text[i]; }
};
template <Text> void labelled() {}
template <auto...> void values() {}
template <auto &> void referred() {}
template <template <class...> class C, class... T> void unpack(C<T...>) {}

// Expressions.
template <class T> auto arithmetic(T a, T b) -> decltype(a + b * -a / (b - 1) % 3 << 1 >> 2 & a | b ^ ~a) { return 0; }
template <class T> auto logic(T a, T b) -> decltype(a && !b || a > b, a < b ? a : b, a += b, b--, a >= b) { return 0; }
template <class T> auto members(T a) -> decltype(a.count + (&a)->sizes[1] + a.template echo<int>(1) + T::total + a(1) + a.*(&T::count)) { return 0; }
template <class T> auto storage(T a) -> decltype(new T, new (&a) T(a), delete &a, ::delete[] &a, 1) { return 0; }
template <class T> auto casts(T a) -> decltype(static_cast<long>(a) + (char)a + T() + T{a} + sizeof a + sizeof(T) + noexcept(a + 1) + 1.5 + 2.5f + 3ull) { return 0; }
template <class... T> auto folds(T... a) -> decltype((a + ...) + (... * a) + (1 + ... + a) + sizeof...(T) + sizeof...(a)) { return 0; }
template <class T> auto scoped(T) -> Int<T::template Inner<T>::value + (sizeof(T) >> 1)> { return {}; }

// Declarators.
template <class T, int N> void declarators(T (&)[N], T (*)[N + 1][2], int (T::*)(int) const &, void (*)(T) noexcept(N > 1)) {}
template <class T> T (&array_of(T))[2] { static T array[2]; return array; }
template <class T> int (*function_of(T))(char) { return nullptr; }
typedef float Vector __attribute__((vector_size(16)));
void builtins(Vector, _Complex double, __int128, __float128, char8_t, int *__restrict *, _Float16, ...) {}

// Classes.
struct Base { Base(int) {} virtual Base *clone() { return this; } virtual ~Base() {} };
struct Derived : Base { using Base::Base; };
struct Shared : virtual Base { Shared() : Base(1) {} Shared *clone() override { return this; } };
struct Last : Shared { Last() : Base(1) {} };
struct [[gnu::abi_tag("one", "two")]] Tagged { Tagged() {} ~Tagged() {} };
inline void guarded() { static Tagged tagged; }
thread_local Tagged per_thread;
struct Pair { int left, right; };
auto [left, right] = Pair{item.count, 2};

// Lambdas.
template <class T> void twice(T, T *, T *, const T &) {}
struct Holder {
    struct { void put(Holder *, Holder *) {} } unnamed;
    int member = [] { return 1; }();
    void with_default(int = [](auto value) { return value; }(1)) {}
};
template <class T> void local(T value) {
    auto captures = [tagged = Tagged()](T) {};
    twice(captures, &captures, &captures, captures);
    []<class U, int N, template <int> class C>(U, C<N>) -> void requires Small<U> {}(value, Int<2>{});
    []<Small... U>(U...) -> void {}(1, 2);
}

#ifdef __clang__
template <class T> void traits(__remove_cv(T), __add_pointer(T), Int<__is_same(T, int)>) {}
template <int N> void bits(_BitInt(N), unsigned _BitInt(7), int __attribute__((address_space(1))) *) {}
void positive(int a) __attribute__((enable_if(a > 0, ""))) {}
void conventions(void(__attribute__((ms_abi)) *)(int), _Atomic(int) *) {}
template <class T> auto rare(T a) -> decltype(throw a, T{.count = 1}, (note)(1), "text", a.~T(), 1) { return 0; }
void use_clang() { traits<int>(1, nullptr, {}), bits<4>(1, 1, nullptr), rare(item), values<numbers + 4>(); }
#endif

void use() {
    by_concept(1), by_pack(1, 'c'), by_pack(), by_fold(1, 2l), by_placeholder<int, 3>(1, 2);
    by_trailing(1, 'c'), by_expression(1);
    Box<int> box(1), empty;
    (void)long(box), box.operator Box<char *>(), peek(box), box < 1, box << 1;
    labelled<"a\n\"b\1f">(), referred<item>(), referred<note>(), unpack(List<int, Item>{});
    values<1, 'a', true, nullptr, Size::large, &item, &Item::count, &Item::drop, &Item::price, &note, 1.5, 2.f, -1l>();
    values<Item{1, {2, 3}}, Either{.real = 1}, &numbers[1], &Item::echo<int>>();
    arithmetic(1, 2), logic(1, 2), members(item), storage(item), casts(1), folds(1, 2), scoped(item);
    Item items[2];
    declarators<Item, 2>(items, nullptr, nullptr, nullptr), array_of(1), function_of(1);
    item.take(1), item.any(), Derived(1), Last(), guarded(), local(1);
    Holder holder;
    holder.unnamed.put(nullptr, nullptr), holder.with_default();
}

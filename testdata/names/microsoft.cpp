// One symbol for each part of Microsoft's mangling.
template <class> struct Box {};
template <class... T> struct List {
    List() {}
    ~List() {}
    template <class U> List(U) {}
    template <class U> operator U *() const { return nullptr; }
    static inline int size = sizeof...(T);
};
struct Item {
    virtual ~Item() {}
    virtual int sell(int) { return 0; }
    int price(int) const & { return 0; }
    operator bool() { return true; }
    void operator delete(void *) {}
    int count;
};
struct Till { virtual int open() { return 0; } virtual ~Till() {} };
struct Counter : Item, Till { int open() override { return 1; } int close() { return 0; } };
struct Shared : virtual Item { Shared() {} int sell(int) override { return 2; } int share() { return 0; } int part; };
union Either {};
enum Size { small };
namespace { int hidden(int) { static int once = hidden(1); return once; } }

namespace shop {
int number, grid[3][4], (*callback)(int), Item::*field, (Item::*method)(int) const &, &alias = number;
extern const char *const *volatile labels;
const char *const *volatile labels;
List<char> built;
}

void builtins(List<Box<int>>, unsigned long long &, wchar_t, char8_t, char16_t, bool, long double, decltype(nullptr), Either, Size, ...) {}
void pointers(int Item::*, int (Item::*)(int) const, int (&)[2][3], const volatile int *const *, int &&, int *__restrict, __unaligned int *) {}
void functions(void (&)(), void (*)() noexcept, void(__vectorcall *)(int), Box<void(int)>, Box<void(int)> *, void (*(*)(char))(int)) {}
int (*returns_function(int))(char) { static int calls = hidden(1); return nullptr; }
int operator""_coins(unsigned long long) { return 0; }
extern "C" int in_c() { static int once = hidden(1); return once; }
inline int lambdas() { thread_local List<short> list; return [](auto x) { return [x] { return x; }(); }(1); }

template <auto> void value() {}
template <int...> void numbers() {}
template <class> void type() {}
template <template <class> class> void shape() {}
template <int (Counter::*)()> void of_counter() {}
template <int (Shared::*)(), int Shared::*> void of_shared() {}
template <class T> using Alias = Box<T>;

const void *use() {
    Counter counter;
    Shared shared;
    List<int, char> list(1);
    List<> empty;
    (void)(int *)list, (void)(bool)counter, counter.price(1), lambdas(), List<int>::size++;
    value<-5>(), value<100000000000ll>(), value<&shop::number>(), numbers<>(), numbers<0, 11>();
    type<const int[3]>(), type<int *const>(), type<void() const>(), shape<Box>(), shape<Alias>();
    of_counter<&Counter::close>(), of_counter<&Counter::open>(), of_shared<&Shared::share, &Shared::part>();
    static const void *texts[] = {"a line\n", L"wide", u"a", U"b", "a string of more than thirty-two bytes"};
    return texts;
}

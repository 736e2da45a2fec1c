// Names that are attached to a module.
export module shop.cart:part;
struct Hidden { virtual ~Hidden(); };
Hidden::~Hidden() {}
export template <class T> struct Box { T get(Box, T *) { return {}; } };
export namespace store { template <class T> int put(T, Hidden *) { return 0; } }
namespace std { export int count(Hidden) { return 1; } }
export int total(Box<Hidden *> box, Hidden *hidden) { return store::put(box.get(box, &hidden), hidden); }
int seed = total({}, nullptr);

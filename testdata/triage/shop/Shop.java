/** Writes through a null pointer in the method that its argument names. */
class Shop {
    static sun.misc.Unsafe unsafe;

    static void refund() { unsafe.putAddress(0, 1); }

    static void checkout() { unsafe.putAddress(8, 1); }

    public static void main(String[] arguments) throws Exception {
        var field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
        field.setAccessible(true);
        unsafe = (sun.misc.Unsafe) field.get(null);
        if (arguments[0].equals("refund")) refund(); else checkout();
    }
}

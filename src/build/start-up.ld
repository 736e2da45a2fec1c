/* The functions that a first look-up runs, by their mangled names. A pattern that no longer
   matches costs only speed. */
SECTIONS {
  .text.start_up : {
    /* The C run time, and the small parts of the standard library */
    *crt1.o(.text) *crtbegin*.o(.text)
    *(.text.main .text.*__rust_begin_short_backtrace* .text.*___rust_*alloc* .text.*std_detect*
      .text.*raw_vec* .text.*9drop_slow* .text.*OnceLock* .text.*OnceCell* .text.*4once*
      .text.*3std3env* .text.*3std4path* .text.*3std2fs* .text.*3std3sys2fs* .text.*3std3sys3env*
      .text.*3std3sys3pal* .text.*3std3sys4args* .text.*3std3sys6random* .text.*3std2io8buffered*
      .text.*3std3sys12thread_local* .text.*3std6thread7current* .text.*3std6thread6thread*
      .text.*4core3fmt5write* .text.*9Formatter3pad* .text.*4core3str* .text.*5alloc3fmt*
      .text.*5alloc3str* .text.*5alloc6string* .text.*5alloc5boxed* .text.*7type_id* .text.*_xgetbv*
      .text.*5Error5cause* .text.*slice_contains* .text.*5alloc3vec*Vec* .text.*Vec*Clone*
      .text.*Vec*Drop* .text.*spec_extend* .text.*Arc*Default* .text.*FromIterator*char*
      .text.*9hashbrown* .text.*4hash3map* .text.*8hash_one* .text.*RF*T*Display*)

    /* Reading the flags */
    *(.text.*clap_builder6parser* .text.*clap_builder4util* .text.*clap_builder7mkeymap*
      .text.*clap_builder7builder7command* .text.*clap_builder7builder3arg* .text.*clap_lex*
      .text.*clap_builder7builder6os_str* .text.*clap_builder..builder* .text.*clap_builder..parser*
      .text.*clap_builder..util*)
    *(.text.*8quicksym4main* .text.*KEEP_CLOSED_STREAMS* .text.*8quicksym3cli5start*
      .text.*8quicksym3cli4llvm* .text.*8quicksym3cli6lookup* .text.*8quicksym3cli9arguments*
      .text.*quicksym..cli..llv* .text.*quicksym..cli..lookup* .text.*quicksym*options*)

    /* From a request to its reply, by way of an index */
    *(.text.*5bytes5bytes* .text.*6memchr4arch6x86_64* .text.*foldhash* .text.*crc32fast*
      .text.*6object4read3elf* .text.*6object4read8FileKind*)
    *(.text.*8quicksym8protocol* .text.*quicksym..protocol* .text.*8quicksym10symbolizer*
      .text.*8quicksym6loader7Sources* .text.*8quicksym6loader5named* .text.*8quicksym6loader6search*
      .text.*8quicksym6loader10index_file* .text.*8quicksym6binary* .text.*8quicksym5index*
      .text.*8quicksym6module* .text.*8quicksym6memory* .text.*8quicksym7workers*
      .text.*8quicksym7backend7Backend* .text.*quicksym..backend..Backend* .text.*8quicksym5facts*
      .text.*8quicksym6output* .text.*8quicksym8demangle5cache* .text.*8quicksym8demangle9Demangler*)

    /* And by way of DWARF */
    *(.text.*8quicksym7backend5dwarf* .text.*8quicksym7backend6symtab* .text.*8quicksym7backend5spans*)
  }
}
INSERT BEFORE .text;

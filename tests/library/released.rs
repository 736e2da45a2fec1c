//! Every public item of the first release, with its types spelled out. A program written against
//! them must keep compiling, so nothing here may be changed to suit the crate.

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Range;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};

use quicksym::{Error, Frame, Module, Options, Span, Symbolizer};

use crate::{address_of, fixture};

fn is_shareable<T: Send + Sync + Unpin + 'static>() {}
fn is_value<T: Clone + Debug + Eq + UnwindSafe + RefUnwindSafe>() {}
fn is_key<T: Default + Hash>() {}
fn is_error<T: std::error::Error + Clone + UnwindSafe + RefUnwindSafe>() {}
fn is_handle<T: Clone + Debug>() {}

#[test]
fn the_items_of_the_first_release_keep_their_types() {
    let _ = [is_shareable::<Symbolizer>, is_shareable::<Module>, is_shareable::<Options>];
    let _ = [is_shareable::<Error>, is_shareable::<Frame>, is_shareable::<Span>];
    let _ = [
        is_value::<Frame>,
        is_value::<Span>,
        is_key::<Frame>,
        is_error::<Error>,
        is_handle::<Module>,
    ];
    #[cfg(feature = "cli")]
    let _: fn() -> std::process::ExitCode = quicksym::main;

    let options: Options = Options::default()
        .debug_file_directory("debug")
        .index_directory(PathBuf::from("indexes"))
        .ignore_indexes()
        .memory_budget(64u64 << 20)
        .on_warning(|message: &str| panic!("{message}"));
    let [symbolizer, other]: [Symbolizer; 2] =
        [Symbolizer::new(options.clone()), Symbolizer::default()];
    assert!(format!("{other:?}").starts_with("Symbolizer"));
    let _: fn(&Symbolizer, &[u8]) -> Result<Module, Error> = Symbolizer::open_build_id;

    let error: Error = symbolizer.open("no such file").unwrap_err();
    let path: &Path = error.path();
    assert_eq!(path, "no such file");
    assert!(error.to_string().starts_with("'no such file': "));

    let module: Module = symbolizer.open(fixture("elf/gcc-cpp")).unwrap();
    let (path, build_id): (&Path, Option<&[u8]>) = (module.path(), module.build_id());
    assert!(path.ends_with("gcc-cpp") && build_id.is_some());

    let frames: Vec<Frame> = module.symbolize(0x11c0u64);
    let Frame {
        function,
        linkage_name,
        file,
        line,
        column,
        discriminator,
        declaration_line,
        is_inlined,
        ..
    } = frames[1].clone();
    let names: [Option<String>; 2] = [function, linkage_name];
    assert_eq!(names.map(Option::unwrap), ["geometry::note(int)", "_ZN8geometry4noteEi"]);
    let place: (Option<PathBuf>, Option<u32>, Option<u32>, u32) =
        (file, line, column, discriminator);
    assert_eq!(place, (Some("/src/shapes.cpp".into()), Some(23), Some(11), 0));
    let declaration: (Option<u32>, bool) = (declaration_line, is_inlined);
    assert_eq!(declaration, (Some(22), false));

    let all: Vec<Vec<Frame>> = module.symbolize_all(&[0x11c0u64][..]);
    let candidates: Vec<Vec<Frame>> = module.candidates(0x11c0u64);
    let stack: Vec<Vec<Vec<Frame>>> = Module::symbolize_stack(&[(&module, 0x11c0u64)][..]);
    assert!(all == [frames] && candidates == all && stack == [all]);
    let callees: Vec<String> = module.callees(0x11c0u64);
    assert!(callees.is_empty());

    let spans: Vec<Span> = module.symbolize_function("main");
    let (addresses, frames): (&Range<u64>, &Vec<Frame>) = (&spans[0].addresses, &spans[0].frames);
    assert_eq!(addresses.start, address_of("elf/gcc-cpp", "main"));
    assert_eq!(crate::outermost(frames), "main");
}

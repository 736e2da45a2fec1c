use proptest::prelude::*;

use super::*;
use crate::demangle::limits::{DEMANGLED_LENGTH, NAME_NESTING};

/// Each row holds a name and what LLVM 22 and binutils 2.46 print for it.
fn recorded() -> impl Iterator<Item = Vec<&'static str>> {
    let rows = include_str!("../../testdata/names/names.tsv").lines();
    rows.map(|row| row.split('\t').collect())
}

fn text(demangler: &Demangler, name: &str) -> String {
    let mut out = b"> ".to_vec();
    demangler.write(name.as_bytes(), &mut out);
    assert!(out.starts_with(b"> "), "{name} changed earlier output");
    out[2..].to_str_lossy().into_owned()
}

fn llvm(name: &str) -> String {
    text(&Demangler::new(Spelling::Llvm), name)
}

#[test]
fn names_are_spelled_as_the_original_tools_spell_them() {
    for (column, spelling) in [(1, Spelling::Llvm), (2, Spelling::Gnu)] {
        let demangler = Demangler::new(spelling);
        let wrong: Vec<_> = (recorded().chain(recorded()))
            // GNU leaves MSVC's names mangled.
            .map(|row| {
                (
                    row[0],
                    row[if row[0].starts_with('?') { 1 } else { column }],
                    text(&demangler, row[0]),
                )
            })
            .filter(|(_, expected, actual)| expected != actual)
            .collect();
        assert!(wrong.is_empty(), "{spelling:?}: {wrong:#?}");
    }
}

#[test]
fn a_style_chooses_the_languages() {
    let legacy = "_ZN4shop4sell17h0123456789abcdefE";
    let cpp = Demangler::new(Spelling::Gnu).with_languages(Languages::Cpp);
    assert_eq!(text(&cpp, legacy), "shop::sell::h0123456789abcdef");
    assert_eq!(text(&cpp, "_RNvCs1_1a1b"), "_RNvCs1_1a1b");
    let rust = Demangler::new(Spelling::Gnu).with_languages(Languages::Rust);
    assert_eq!(text(&rust, legacy), "shop::sell");
    assert_eq!(text(&rust, "_Z1fv"), "_Z1fv");
}

#[test]
fn gnu_demangles_long_names_only_on_request() {
    let name = |length: usize| format!("_Z{0}{1}v", length - 7, "a".repeat(length - 7));
    let demangler = Demangler::new(Spelling::Gnu);
    assert!(text(&demangler, &name(1024)).ends_with("a()"));
    assert_eq!(text(&demangler, &name(1025)), name(1025));
    let demangler = Demangler::new(Spelling::Gnu).with_long_names(true);
    assert!(text(&demangler, &name(1025)).ends_with("a()"));
}

#[test]
fn an_inheriting_constructor_keeps_its_parameters() {
    let demangler = Demangler::new(Spelling::Gnu).within_budget(0);
    assert_eq!(text(&demangler, "_ZN1aCI21bEic"), "a::b(int, char)");
    assert_eq!(text(&demangler, "_ZN1aCI2N1n1bEIiEET_c"), "a::b<int>(int, char)");
}

#[test]
fn a_member_of_a_standard_class_is_read_in_gcc_s_mangling() {
    let name = "_Z1fIiEN1aIXsrSt7is_sameIT_iE5valueEE4typeES2_";
    assert_eq!(llvm(name), "a<std::is_same<int, int>::value>::type f<int>(int)");
}

#[test]
fn a_lambda_in_a_default_argument_keeps_its_name() {
    assert_eq!(llvm("_ZZ1fvEd_NKUlvE_clEv"), "f()::'lambda'()::operator()() const");
}

#[test]
fn a_generic_lambda_shows_the_types_it_was_called_with() {
    assert_eq!(
        llvm("_ZZ1fvENKUlT_E_clIiEEDaS_"),
        "auto f()::'lambda'(auto)::operator()<int>(int) const"
    );
}

fn nested_templates(depth: usize) -> String {
    format!("_Z1f{}i{}", "1aI".repeat(depth), "E".repeat(depth))
}

#[test]
fn deep_names_are_read_up_to_the_limit() {
    let expected = format!("f({}int{})", "a<".repeat(60), ">".repeat(60));
    assert_eq!(llvm(&nested_templates(60)), expected);
    let too_deep = [
        nested_templates(NAME_NESTING as usize),
        format!("_Z1f{}i", "P".repeat(50_000)),
        format!("_RINvC1a1b{}hE", "R".repeat(50_000)),
        format!("?f@@YAX{}H@Z", "PA".repeat(20_000)),
    ];
    for name in too_deep {
        assert_eq!(llvm(&name), name);
    }
    assert!(llvm(&format!("?f@@YAX{}H@Z", "PA".repeat(2000))).ends_with("**)"));
}

/// `S_`, `S0_`, ... `SA_`.
fn substitution(index: u32) -> String {
    let digit = |value| char::from_digit(value, 36).unwrap().to_ascii_uppercase();
    match index.checked_sub(1) {
        None => "S_".to_owned(),
        Some(number @ ..36) => format!("S{}_", digit(number)),
        Some(number) => format!("S{}{}_", digit(number / 36), digit(number % 36)),
    }
}

#[test]
fn a_name_that_stands_for_too_much_text_stays_mangled() {
    let doubling = |levels: u32| {
        let pair = |level| format!("S_I{0}{0}E", substitution(level));
        format!("_Z1f1aIiE{}", (1..=levels).map(pair).collect::<String>())
    };
    assert_eq!(llvm(&doubling(1)), "f(a<int>, a<a<int>, a<int>>)");
    assert_eq!(llvm(&doubling(60)), doubling(60));

    let pointers = |level: u32| format!("P6AX{}@Z", level.to_string().repeat(9));
    let microsoft = format!("?f@@YAXPAH{}@Z", (0..9).map(pointers).collect::<String>());
    assert_eq!(llvm(&microsoft), microsoft);

    let long = format!("_Z{NAME_LENGTH}{}v", "a".repeat(NAME_LENGTH));
    assert_eq!(llvm(&long), long);
}

#[test]
fn a_name_that_makes_the_parser_backtrack_for_ever_is_given_up() {
    let name = format!("_Z1f{}!", "St1aI".repeat(60));
    assert_eq!(llvm(&name), name);
    assert_eq!(llvm(&nested_templates(1)), "f(a<int>)");
}

#[test]
fn a_name_on_which_the_crate_panics_stays_mangled() {
    assert_eq!(llvm("_ZNStC1Ev"), "_ZNStC1Ev");
}

proptest! {
    #[test]
    fn damaged_names_give_bounded_text(
        row in any::<prop::sample::Index>(),
        place in any::<prop::sample::Index>(),
        insertion in "(I|E|J|N|S_|T_|Dp|K|O|F|Ul|C1I|X|L|Z|1a|v|\\$\\.c){1,3}",
    ) {
        let mut name = row.get(&recorded().collect::<Vec<_>>())[0].to_owned();
        name.insert_str(place.index(name.len()), &insertion);
        for spelling in [Spelling::Llvm, Spelling::Gnu] {
            let text = text(&Demangler::new(spelling), &name);
            prop_assert!(!text.is_empty() && text.len() <= DEMANGLED_LENGTH);
        }
    }
}

//! llvm-symbolizer's flags, as typed.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgAction;

use crate::cli::lookup::LookupFlags;
use crate::loader::options::parse_size;
use crate::protocol::{ModuleName, parse_number};

/// What `--functions` holds when it has no value, which LLVM lets beat any that has one.
pub(super) const BARE: &str = "\0";

/// Those that clap reads for these flags.
const VARIABLES: [&str; 5] = [
    "QUICKSYM_SECTION",
    "QUICKSYM_FILE_OFFSETS",
    "QUICKSYM_PID",
    "QUICKSYM_MAPS",
    "QUICKSYM_MAPS_ROOT",
];

/// Spellings that clap would split into letters or refuse, and what they stand for.
pub(super) const SPELLINGS: [(&str, &str); 4] = [
    ("-demangle=true", "--demangle"),
    ("-demangle=false", "--no-demangle"),
    ("--inlining=true", "--inlines"),
    ("--inlining=false", "--no-inlines"),
];

#[derive(clap::Args, Debug, Default)]
#[command(
    after_help = "@FILE stands for the arguments in FILE.",
    args_override_self = true,
    disable_help_flag = true,
    disable_version_flag = true
)]
pub(super) struct Flags {
    /// [CODE|DATA|FRAME] [FILE] ADDRESS, or SYMBOL+OFFSET in place of the address; without any,
    /// one is read from each line of stdin
    #[arg(value_name = "REQUEST")]
    pub requests: Vec<OsString>,

    /// The binary that the addresses are in; without it, each request names one
    #[arg(
        short = 'e',
        long,
        visible_alias = "exe",
        value_name = "FILE",
        allow_hyphen_values = true
    )]
    pub obj: Option<OsString>,

    /// Find the binary by its build ID
    #[arg(long, value_name = "HEX", value_parser = build_id)]
    pub build_id: Option<ModuleName<'static>>,

    /// Subtract this from every address
    #[arg(long, value_name = "OFFSET", value_parser = number)]
    pub adjust_vma: Option<u64>,

    /// Copy stdin to stdout, with its symbolizer markup made readable
    #[arg(long)]
    pub filter_markup: bool,

    /// Take addresses in a PE file as offsets from its image base
    #[arg(long)]
    pub relative_address: bool,

    #[command(flatten)]
    pub lookup: LookupFlags,

    /// Print this help
    #[arg(short, long, action = ArgAction::HelpShort)]
    help: (),

    /// Print the version
    #[arg(short, long, action = ArgAction::Version)]
    version: (),

    #[command(flatten)]
    pub output: OutputFlags,

    #[command(flatten)]
    pub search: SearchFlags,
}

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputFlags {
    /// LLVM, GNU or JSON
    #[arg(long, value_name = "STYLE")]
    pub output_style: Option<String>,

    /// Print each address before its answer
    #[arg(short, long, visible_alias = "print-address")]
    pub addresses: bool,

    /// Which name of a function to print: linkage, short or none
    #[arg(short, long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = BARE)]
    pub functions: Vec<String>,

    /// Demangle C++ and Rust names (also -demangle=true)
    #[arg(short = 'C', long, overrides_with = "no_demangle")]
    pub demangle: bool,

    /// Print names as they are stored (also -demangle=false)
    #[arg(long)]
    pub no_demangle: bool,

    /// Also print the callers that the code was inlined into (also --inlining=true)
    #[arg(short, long, visible_alias = "inlining", overrides_with = "no_inlines")]
    pub inlines: bool,

    /// Print one frame for each address (also --inlining=false)
    #[arg(long)]
    pub no_inlines: bool,

    /// Print each frame on one line; indent JSON
    #[arg(short, long)]
    pub pretty_print: bool,

    /// Print file names without their directories
    #[arg(short = 's', long, overrides_with = "relativenames")]
    pub basenames: bool,

    /// Print paths without the compilation directory
    #[arg(long)]
    pub relativenames: bool,

    /// Print every known field of each frame
    #[arg(long)]
    pub verbose: bool,

    /// Print this many lines of source around each location
    #[arg(long, value_name = "COUNT", value_parser = number)]
    pub print_source_context_lines: Option<u64>,

    /// Where the line is 0, print the one before it in the line table
    #[arg(long)]
    pub skip_line_zero: bool,

    /// Colour filtered markup: always, never or auto
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "always")]
    pub color: Option<String>,
}

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Finding debug data")]
pub(super) struct SearchFlags {
    /// Look for debug files here; may be repeated
    #[arg(long, value_name = "DIR")]
    pub debug_file_directory: Vec<OsString>,

    /// Look for the targets of debug links here, in place of /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    pub fallback_debug_path: Option<OsString>,

    /// Read split DWARF from this package
    #[arg(long, value_name = "FILE")]
    pub dwp: Option<OsString>,

    /// Take a Windows program's debug data from this PDB [env: QUICKSYM_PDB]
    #[arg(long, value_name = "FILE")]
    pub pdb: Option<OsString>,

    /// Try this .dSYM bundle; may be repeated
    #[arg(long, value_name = "DIR")]
    pub dsym_hint: Vec<PathBuf>,

    /// The architecture to take from a fat Mach-O file
    #[arg(long, value_name = "NAME")]
    pub default_arch: Option<String>,

    /// Look for GSYM files here; may be repeated
    #[arg(long, value_name = "DIR")]
    pub gsym_file_directory: Vec<OsString>,

    /// Use no GSYM file
    #[arg(long)]
    pub disable_gsym: bool,

    /// Ask the servers in DEBUGINFOD_URLS
    #[arg(long, overrides_with = "no_debuginfod")]
    pub debuginfod: bool,

    /// Ask no debuginfod server and no symbol server
    #[arg(long)]
    pub no_debuginfod: bool,

    /// The memory to keep debug data in: bytes, or a number with K, M or G
    /// [env: QUICKSYM_CACHE_SIZE]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub cache_size: Option<u64>,

    /// Accepted; PDB files are read without Windows' DIA library
    #[arg(long)]
    dia: bool,

    /// Accepted; a symbol's address is always compared without its HWASan tag
    #[arg(long, alias = "untag-addresses")]
    no_untag_addresses: bool,
}

impl Flags {
    /// The flags of `-e FILE REQUEST…`, where no variable sets another.
    pub fn recognize(arguments: &[OsString]) -> Option<Self> {
        let [flag, file, requests @ ..] = arguments else { return None };
        let is_flag = |argument: &OsString| argument.as_encoded_bytes().starts_with(b"-");
        let is_set = |name| std::env::var_os(name).is_some();
        if flag != "-e" || arguments[1..].iter().any(is_flag) || VARIABLES.into_iter().any(is_set) {
            return None;
        }
        Some(Self { obj: Some(file.clone()), requests: requests.to_vec(), ..Self::default() })
    }
}

fn number(text: &str) -> Result<u64, &'static str> {
    parse_number(text.as_bytes()).ok_or("expected a non-negative integer")
}

fn size(text: &str) -> Result<u64, String> {
    number(text).or_else(|_| parse_size(text))
}

fn build_id(text: &str) -> Result<ModuleName<'static>, &'static str> {
    ModuleName::parse_build_id(text.as_bytes()).ok_or("expected a build ID")
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[test]
    fn a_command_line_that_is_recognized_means_what_clap_says() {
        let command =
            Flags::augment_args(clap::Command::new("tool").version("1").no_binary_name(true));
        assert!(command.get_arguments().filter_map(clap::Arg::get_env).eq(VARIABLES));
        let words = |line: &str| Vec::from_iter(line.split(',').map(OsString::from));
        for line in ["-e,app", "-e,", "-e,my app,0x10,DATA 0x20,,main+4"] {
            let matches = command.clone().try_get_matches_from(words(line)).unwrap();
            let expected = Flags::from_arg_matches(&matches).ok();
            assert_eq!(format!("{:?}", Flags::recognize(&words(line))), format!("{expected:?}"));
        }
        for line in ["-e", "-e,app,-p", "-e,--,app", "0x10,-e,app"] {
            assert!(Flags::recognize(&words(line)).is_none(), "{line}");
        }
    }
}

//! `QUICKSYM_AUTO_INDEX`: has another process index a large binary while this one answers from
//! its DWARF.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};

use super::cache_path;
use crate::loader::index_store::open_index;
use crate::runtime::workers;
use crate::symbolize::module::Module;

/// With less `.debug_info` than this, DWARF answers within milliseconds anyway.
const LARGE: u64 = 1 << 20;

/// Starts `quicksym index` for `module` if that is worth it. Whatever fails here costs only speed.
pub(crate) fn index_in_background(module: &Module) {
    if is_worth_indexing(module).is_some()
        && let Ok(program) = std::env::current_exe()
    {
        let mut command = Command::new(program);
        command.args(["index", "--background", "--"]).arg(module.path());
        command.envs(module.sources.search.options.search_variables());
        // A client waits for its pipes to close, so the child must hold none of them.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        detach(&mut command);
        if let Ok(mut child) = command.spawn() {
            workers::in_background(move || _ = child.wait());
        }
    }
}

fn is_worth_indexing(module: &Module) -> Option<()> {
    let sources = Some(&module.sources).filter(|it| !it.search.options.disable_indexes)?;
    let holder = (sources.backend_name() == "dwarf").then(|| sources.debug().holder.as_ref())??;
    let info = &holder.sections[holder.find_section(".debug_info")?];
    (info.compression.map_or(info.size, |(_, size)| size) >= LARGE).then_some(())?;

    // An index with gaps goes unused beside its DWARF, and making it again would not close them.
    let path = cache_path(module).ok()?;
    let existing = open_index(&path).map(|index| index.description.provenance);
    let fingerprint = sources.provenance().ok()?.fingerprint;
    (!existing.is_ok_and(|existing| existing.has_gaps && existing.fingerprint == fingerprint))
        .then_some(())?;
    lock_for(&path).map(drop)
}

/// The right to build the index at `path` in the background; `None` while another process has it.
/// Clients that start a process for each frame would otherwise start as many builds.
pub(crate) fn lock_for(path: &Path) -> Option<File> {
    let file = File::options().create(true).append(true).open(path.with_extension("lock")).ok()?;
    file.try_lock().ok().map(|()| file)
}

#[cfg(unix)]
fn detach(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    command.arg0("quicksym").process_group(0);
}

#[cfg(windows)]
fn detach(command: &mut Command) {
    const DETACHED_PROCESS: u32 = 0x8;
    const IDLE_PRIORITY_CLASS: u32 = 0x40;
    std::os::windows::process::CommandExt::creation_flags(
        command,
        DETACHED_PROCESS | IDLE_PRIORITY_CLASS,
    );
}

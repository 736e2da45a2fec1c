//! `cargo run --example symbolize -- BINARY ADDRESS…` prints the frames at each hex address.

use std::error::Error;

use quicksym::Symbolizer;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let binary = arguments.next().ok_or("usage: symbolize BINARY ADDRESS...")?;
    let parse = |text: String| u64::from_str_radix(text.trim_start_matches("0x"), 16);
    let addresses = arguments.map(parse).collect::<Result<Vec<_>, _>>()?;

    let module = Symbolizer::default().open(binary)?;
    for (address, frames) in addresses.iter().zip(module.symbolize_all(&addresses)) {
        println!("{address:#x}");
        for frame in frames {
            let function = frame.function.as_deref().unwrap_or("??");
            let file = frame.file.unwrap_or_else(|| "??".into());
            let note = if frame.is_inlined { " (inlined)" } else { "" };
            println!("  {function} at {}:{}{note}", file.display(), frame.line.unwrap_or(0));
        }
    }
    Ok(())
}

//! Draws each load's speed as a panel of bars, one for each binary.

use crate::Outcome;
use crate::loads::Load;

const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 280;
const LABEL_WIDTH: f64 = 80.0;
const LONGEST_BAR: f64 = 150.0;
const ROW_HEIGHT: usize = 20;
const HEADING_HEIGHT: usize = 40;

pub fn draw(outcomes: &[Outcome]) -> String {
    let mut panels: Vec<(Load, Vec<&Outcome>)> = Vec::new();
    for outcome in outcomes {
        match panels.iter_mut().find(|(load, _)| *load == outcome.load) {
            Some((_, rows)) => rows.push(outcome),
            None => panels.push((outcome.load, vec![outcome])),
        }
    }
    let rows = panels.iter().map(|(_, rows)| rows.len()).max().unwrap_or(0);
    let panel_height = (rows + 2) * ROW_HEIGHT;
    let width = COLUMNS * PANEL_WIDTH;
    let height = HEADING_HEIGHT + panels.len().div_ceil(COLUMNS) * panel_height;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="22" font-size="15">Speed as a multiple of the fastest peer's, which is the dashed line</text>
"##
    );
    for (position, (load, rows)) in panels.iter().enumerate() {
        let x = position % COLUMNS * PANEL_WIDTH;
        let y = HEADING_HEIGHT + position / COLUMNS * panel_height;
        svg += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(*load, rows));
    }
    svg + "</svg>\n"
}

fn panel(load: Load, rows: &[&Outcome]) -> String {
    let scale = LONGEST_BAR / rows.iter().map(|row| row.speed()).fold(1.0, f64::max);
    let mut svg = format!("<text x=\"10\" y=\"14\" font-weight=\"bold\">{}</text>\n", load.name());
    for (position, row) in rows.iter().enumerate() {
        let (top, length) = ((position + 1) * ROW_HEIGHT + 2, row.speed() * scale);
        let (baseline, name) = (top + 12, row.binary.replace('&', "&amp;").replace('<', "&lt;"));
        svg += &format!(
            r##"<text x="10" y="{baseline}">{name}</text>
<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.0}" height="15" fill="#4493f8"/>
<text x="{:.0}" y="{baseline}">{:.1}×</text>
"##,
            LABEL_WIDTH + length.max(scale) + 4.0,
            row.speed(),
        );
    }
    let (x, length) = (LABEL_WIDTH + scale, rows.len() * ROW_HEIGHT);
    svg + &format!(
        "<path d=\"M{x:.0} {ROW_HEIGHT}v{length}\" stroke=\"#24292f\" stroke-dasharray=\"3\"/>\n"
    )
}

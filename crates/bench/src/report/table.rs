//! Text in columns: the first to the left, the others to the right.

use std::fmt;

/// A heading, and the cell for a row. A column with no cell at all is left out.
pub type Column<Row> = (&'static str, fn(&Row) -> Option<String>);

pub fn write<Row>(out: &mut fmt::Formatter, rows: &[Row], columns: &[Column<Row>]) -> fmt::Result {
    let mut lines = vec![String::new(); 1 + rows.len()];
    for (index, (heading, cell)) in columns.iter().enumerate() {
        if rows.iter().all(|row| cell(row).is_none()) {
            continue;
        }
        let mut cells = vec![heading.to_string()];
        cells.extend(rows.iter().map(|row| cell(row).unwrap_or_default()));
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &match index {
                0 => format!("{cell:<width$}"),
                _ => format!("  {cell:>width$}"),
            };
        }
    }
    lines.iter().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
}

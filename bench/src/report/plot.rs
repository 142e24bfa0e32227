//! The two charts. One for which there are no results is not written.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::quotes;
use super::results::Results;
use super::row::{Point, Unit};

pub const HEADLINE: &str = "headline.svg";
pub const SCALING: &str = "scaling.svg";

const WIDTH: u32 = 820;
const FONT: &str = "sans-serif";
const STOCK: RGBColor = RGBColor(215, 215, 215);
/// Told apart with any kind of colour vision.
const COLORS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115)];

pub fn write(results: &Results, directory: &Path) -> Result<(), Box<dyn Error>> {
    headline(results, &directory.join(HEADLINE))?;
    scaling(results, &directory.join(SCALING))
}

fn swatch(color: RGBColor) -> impl Fn((i32, i32)) -> Rectangle<(i32, i32)> {
    move |(x, y)| Rectangle::new([(x, y - 5), (x + 12, y + 5)], color.filled())
}

/// A bar for each time that the manual compares with stock's, over one for that.
///
/// It shows shares of time, since on a scale of speed-ups one bar would dwarf the rest.
fn headline(results: &Results, path: &Path) -> Result<(), Box<dyn Error>> {
    const TOP: i32 = 56;
    const PITCH: i32 = 30;
    const THICKNESS: i32 = 20;
    const LEFT: i32 = 240;
    const LONGEST: i32 = 360;
    const GAP: i32 = 12;

    let quoted = quotes::APPLY.iter().filter_map(|quote| Some((quote.title, quote.find(results)?)));
    let bars: Vec<_> =
        quoted.filter(|(_, row)| row.unit == Unit::Seconds && row.against.is_none()).collect();
    if bars.is_empty() {
        return Ok(());
    }
    let largest_share = bars.iter().map(|(_, row)| row.ratio().recip()).fold(1.0, f64::max);
    let end = |share: f64| LEFT + (share / largest_share * f64::from(LONGEST)).ceil() as i32;
    let text = |size, side| TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center));

    let height = TOP + PITCH * bars.len() as i32 + GAP;
    let area = SVGBackend::new(path, (WIDTH, height as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let caption = "Time taken by parallel_apply (blue), as a share of stock apply's (grey)";
    area.draw_text(caption, &text(22, HPos::Center), (WIDTH as i32 / 2, TOP / 2))?;
    for (index, (title, row)) in (0..).zip(bars) {
        let top = TOP + PITCH * index;
        for (share, inset, color) in [(1.0, 0, STOCK), (row.ratio().recip(), 4, COLORS[0])] {
            let corners = [(LEFT, top + inset), (end(share), top + THICKNESS - inset)];
            area.draw(&Rectangle::new(corners, color.filled()))?;
        }
        let (middle, (stock, ours)) = (top + THICKNESS / 2, row.medians());
        let figures = format!("{:.1}x: {ours:.1} s against {stock:.1} s", row.ratio());
        area.draw_text(title, &text(17, HPos::Right), (LEFT - GAP, middle))?;
        area.draw_text(&figures, &text(17, HPos::Left), (LEFT + LONGEST + GAP, middle))?;
    }
    Ok(area.present()?)
}

/// A line over the number of workers for each slow-row workload.
fn scaling(results: &Results, path: &Path) -> Result<(), Box<dyn Error>> {
    let mut lines = BTreeMap::<_, Vec<_>>::new();
    for (_, row) in &results.rows {
        if let Some(Point { series, workers }) = row.point {
            lines.entry(series).or_default().push((f64::from(workers), row.ratio()));
        }
    }
    let highest = lines.values().flatten().map(|(_, ratio)| *ratio).fold(1.0, f64::max);
    let Some(most_workers) = lines.values().flatten().map(|(workers, _)| *workers).reduce(f64::max)
    else {
        return Ok(());
    };

    let area = SVGBackend::new(path, (WIDTH, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("Speed relative to stock apply, with 5 ms rows (a simulation)", (FONT, 22))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(44)
        // On an axis of integers, plotters never finishes looking for no light lines.
        .build_cartesian_2d(0.0..most_workers + 1.0, 0.0..highest * 1.1)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("workers")
        .x_label_formatter(&|workers| format!("{workers}"))
        .y_labels(6)
        .y_label_formatter(&|ratio| format!("{ratio}x"))
        .label_style((FONT, 15))
        .draw()?;
    for ((name, points), color) in lines.into_iter().zip(COLORS) {
        let line = LineSeries::new(points, color.filled().stroke_width(2)).point_size(4);
        chart.draw_series(line)?.label(name).legend(swatch(color));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 15));
    legend.background_style(WHITE).draw()?;
    Ok(area.present()?)
}

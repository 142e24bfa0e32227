//! The two charts. One for which there are no results is not written.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Results;
use super::row::Plotted;

const SIZE: (u32, u32) = (820, 400);
const FONT: &str = "sans-serif";
const STOCK: RGBColor = RGBColor(150, 150, 150);
/// Told apart with any kind of colour vision.
const COLORS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115)];

type Series<X> = BTreeMap<String, Vec<(X, f64)>>;

fn highest<X>(series: &Series<X>) -> f64 {
    series.values().flatten().map(|(_, ratio)| *ratio).fold(1.0, f64::max)
}

fn swatch(color: RGBColor) -> impl Fn((i32, i32)) -> Rectangle<(i32, i32)> {
    move |(x, y)| Rectangle::new([(x, y - 5), (x + 12, y + 5)], color.filled())
}

/// A group of bars for each backlog.
pub fn headline(results: &Results, path: &Path) -> Result<(), Box<dyn Error>> {
    let (mut workloads, mut bars) = (Vec::new(), Series::new());
    for (workload, row) in results.rows() {
        if let Some(Plotted::Headline { series }) = &row.plotted {
            if workloads.last() != Some(&workload) {
                workloads.push(workload);
            }
            bars.entry(series.clone()).or_default().push((workloads.len() - 1, row.ratio()));
        }
    }
    if workloads.is_empty() {
        return Ok(());
    }

    let area = SVGBackend::new(path, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("Speed of catching up, relative to stock apply", (FONT, 22))
        .margin(12)
        .x_label_area_size(28)
        .y_label_area_size(44)
        .build_cartesian_2d(0.0..workloads.len() as f64, 0.0..highest(&bars) * 1.4)?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .x_labels(0)
        .y_labels(6)
        .y_max_light_lines(0)
        .y_label_formatter(&|ratio| format!("{ratio}x"))
        .label_style((FONT, 15))
        .draw()?;

    let centered = |side| TextStyle::from((FONT, 15)).pos(Pos::new(HPos::Center, side));
    for (index, workload) in workloads.iter().enumerate() {
        let (x, y) = chart.backend_coord(&(index as f64 + 0.5, 0.0));
        area.draw_text(workload, &centered(VPos::Top), (x, y + 8))?;
    }
    let stock = ("stock apply".to_owned(), (0..workloads.len()).map(|at| (at, 1.0)).collect());
    let width = 0.8 / (bars.len() + 1) as f64;
    let colored = [(stock, STOCK)].into_iter().chain(bars.into_iter().zip(COLORS));
    for (position, ((name, ratios), color)) in colored.enumerate() {
        let left = |group: usize| group as f64 + 0.1 + position as f64 * width;
        let bar = |&(group, ratio): &(usize, f64)| {
            Rectangle::new([(left(group), 0.0), (left(group) + width * 0.9, ratio)], color.filled())
        };
        chart.draw_series(ratios.iter().map(bar))?.label(name).legend(swatch(color));
        for &(group, ratio) in &ratios {
            let (x, y) = chart.backend_coord(&(left(group) + width * 0.45, ratio));
            area.draw_text(&format!("{ratio:.1}"), &centered(VPos::Bottom), (x, y - 3))?;
        }
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 15));
    legend.background_style(WHITE).draw()?;
    Ok(area.present()?)
}

/// A line over the number of workers for each slow-row workload.
pub fn scaling(results: &Results, path: &Path) -> Result<(), Box<dyn Error>> {
    let mut lines = Series::new();
    for (_, row) in results.rows() {
        if let Some(Plotted::Scaling { series, workers }) = &row.plotted {
            lines.entry(series.clone()).or_default().push((f64::from(*workers), row.ratio()));
        }
    }
    let Some(most_workers) = lines.values().flatten().map(|(workers, _)| *workers).reduce(f64::max)
    else {
        return Ok(());
    };

    let area = SVGBackend::new(path, SIZE).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("Speed relative to stock apply, with 5 ms rows (a simulation)", (FONT, 22))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(44)
        // On an axis of integers, plotters never finishes looking for no light lines.
        .build_cartesian_2d(0.0..most_workers + 1.0, 0.0..highest(&lines) * 1.1)?;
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

//! The report's charts, as SVG.
//!
//! Each is drawn at twice the size at which it is shown, because plotters rounds to whole pixels.

use super::figures::{Timeline, WAITS, Waits};
use crate::commands::usage::sums::Row;
use crate::host::calendar;
use crate::text::{clip_middle, plain};
use maud::{Markup, PreEscaped};
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub type Drawn<T = Markup> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'b, SVGBackend<'a>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

const WIDTH: u32 = 960;
const HEIGHT: u32 = 460;
const ROW_HEIGHT: u32 = 44;
const AXIS_HEIGHT: u32 = 56;
const FONT: (&str, u32) = ("sans-serif", 38);
const INK: RGBColor = RGBColor(70, 76, 84);
const GRID: RGBColor = RGBColor(225, 228, 232);
/// A chart shows at most this many users or GPUs. The tables have all.
const MOST_ROWS: usize = 64;

// The colours are from Okabe and Ito's set, which people with any kind of colour blindness can tell apart.
pub const PARTS: [(&str, RGBColor); 4] = [
    ("used", RGBColor(0, 158, 115)),
    ("idle", RGBColor(230, 159, 0)),
    ("unmeasured", RGBColor(170, 176, 184)),
    ("outside", RGBColor(204, 121, 167)),
];
pub const USERS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
    RGBColor(40, 40, 40),
];
pub const OTHER_USERS: RGBColor = RGBColor(170, 176, 184);

fn svg(height: u32, draw: impl FnOnce(&Canvas) -> Drawn<()>) -> Drawn {
    let mut text = String::new();
    {
        let canvas = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
        draw(&canvas)?;
        canvas.present()?;
    }
    // plotters has escaped the labels.
    Ok(PreEscaped(text))
}

/// Both axes start at zero.
fn chart<'a, 'b>(
    canvas: &'b Canvas<'a>,
    label_width: u32,
    [right, top]: [f64; 2],
) -> Drawn<Chart<'a, 'b>> {
    let end = |figure: f64| {
        if figure > 0.0 {
            figure.clamp(1e-3, 1e12)
        } else {
            1.0
        }
    };
    let mut builder = ChartBuilder::on(canvas);
    builder
        .margin_top(20)
        .margin_right(40)
        .x_label_area_size(AXIS_HEIGHT)
        .y_label_area_size(label_width);
    builder.build_cartesian_2d(0.0..end(right), 0.0..end(top))
}

/// Which axis has numbers. The caller labels the other.
#[derive(Clone, Copy, PartialEq)]
enum Scale {
    Across,
    Up,
}

fn draw_scale(chart: &mut Chart, scale: Scale) -> Drawn<()> {
    let number = |figure: &f64| format!("{}", (figure * 1000.0).round() / 1000.0);
    let mut mesh = chart.configure_mesh();
    mesh.label_style(FONT.into_font().color(&INK))
        .axis_style(GRID)
        .bold_line_style(GRID)
        .max_light_lines(0);
    match scale {
        Scale::Across => mesh
            .disable_y_mesh()
            .y_labels(0)
            .x_labels(5)
            .x_label_formatter(&number),
        Scale::Up => mesh
            .disable_x_mesh()
            .x_labels(0)
            .y_labels(5)
            .y_label_formatter(&number),
    };
    mesh.draw()
}

/// Another host's figures could lie anywhere, and plotters overflows far from its axes.
fn within(chart: &Chart, (x, y): (f64, f64)) -> (f64, f64) {
    (
        x.clamp(0.0, chart.x_range().end),
        y.clamp(0.0, chart.y_range().end),
    )
}

fn bar(chart: &Chart, corners: [(f64, f64); 2], style: ShapeStyle) -> Drawn<()> {
    let corners = corners.map(|corner| within(chart, corner));
    chart.plotting_area().draw(&Rectangle::new(corners, style))
}

fn label(canvas: &Canvas, text: &str, at: (i32, i32), anchor: HPos) -> Drawn<()> {
    let style = FONT
        .into_font()
        .color(&INK)
        .pos(Pos::new(anchor, VPos::Center));
    canvas.draw_text(&plain(&clip_middle(text, 16)), &style, at)
}

fn label_below(canvas: &Canvas, chart: &Chart, text: &str, x: f64, anchor: HPos) -> Drawn<()> {
    let (left, top) = chart.backend_coord(&within(chart, (x, 0.0)));
    label(canvas, text, (left, top + 32), anchor)
}

fn label_beside(canvas: &Canvas, chart: &Chart, text: &str, y: f64) -> Drawn<()> {
    let (left, top) = chart.backend_coord(&(0.0, y));
    label(canvas, text, (left - 12, top), HPos::Right)
}

/// Where each part of a row's bar starts and ends.
fn stacked(row: &Row) -> impl Iterator<Item = (f64, f64, ShapeStyle)> {
    let [_promised, parts @ ..] = row.figures();
    let ends = parts
        .into_iter()
        .zip(PARTS)
        .scan(0.0, |end, (hours, (_, colour))| {
            let start = std::mem::replace(end, *end + hours);
            Some((start, *end, colour.filled()))
        });
    ends.filter(|(start, end, _)| end > start)
}

fn most_held(rows: &[Row]) -> f64 {
    rows.iter().map(Row::held).fold(0.0, f64::max)
}

/// A day on which nothing ran has no row, but keeps its place.
pub fn by_day(days: &[Row]) -> Drawn {
    let (Some(first), Some(last)) = (days.first(), days.last()) else {
        return Ok(Markup::default());
    };
    let place = |day: &Row| calendar::days_between(&first.name, &day.name).map_or(0.0, f64::from);
    let length = place(last) + 1.0;
    let gap = if length > 100.0 { 0.0 } else { 0.1 };
    svg(HEIGHT, |canvas| {
        let mut chart = chart(canvas, 110, [length, most_held(days)])?;
        draw_scale(&mut chart, Scale::Up)?;
        for day in days {
            let [left, right] = [place(day) + gap, place(day) + 1.0 - gap];
            for (low, high, style) in stacked(day) {
                bar(&chart, [(left, low), (right, high)], style)?;
            }
        }
        label_below(canvas, &chart, &first.name, 0.0, HPos::Left)?;
        label_below(canvas, &chart, &last.name, length, HPos::Right)
    })
}

fn height_for(rows: usize) -> u32 {
    u32::try_from(rows).unwrap_or(0) * ROW_HEIGHT + AXIS_HEIGHT + 20
}

pub fn by_user(users: &[Row]) -> Drawn {
    let users = &users[..users.len().min(MOST_ROWS)];
    let longest = users
        .iter()
        .map(|user| user.name.chars().count())
        .max()
        .unwrap_or(0);
    let label_width = 30 + 19 * u32::try_from(longest.min(16)).unwrap_or(0);
    svg(height_for(users.len()), |canvas| {
        let mut chart = chart(canvas, label_width, [most_held(users), users.len() as f64])?;
        draw_scale(&mut chart, Scale::Across)?;
        for (place, user) in users.iter().rev().enumerate() {
            let [low, high] = [place as f64 + 0.15, place as f64 + 0.85];
            for (left, right, style) in stacked(user) {
                bar(&chart, [(left, low), (right, high)], style)?;
            }
            label_beside(canvas, &chart, &user.name, place as f64 + 0.5)?;
        }
        Ok(())
    })
}

pub fn waits(waits: &Waits) -> Drawn {
    svg(HEIGHT, |canvas| {
        let most = waits.counts.into_iter().fold(0.0, f64::max);
        let mut chart = chart(canvas, 110, [WAITS.len() as f64, most])?;
        draw_scale(&mut chart, Scale::Up)?;
        for (place, ((name, _), count)) in WAITS.into_iter().zip(waits.counts).enumerate() {
            let left = place as f64;
            bar(
                &chart,
                [(left + 0.1, 0.0), (left + 0.9, count)],
                USERS[0].filled(),
            )?;
            label_below(canvas, &chart, name, left + 0.5, HPos::Center)?;
        }
        Ok(())
    })
}

/// A bar's height is the part of the GPU that was held.
pub fn timeline(timeline: &Timeline, colour_of: impl Fn(&str) -> RGBColor) -> Drawn {
    let tracks = &timeline.gpus[..timeline.gpus.len().min(MOST_ROWS)];
    let steps = timeline.steps as f64;
    svg(height_for(tracks.len() * 3 / 2 + 1), |canvas| {
        let chart = chart(canvas, 140, [steps, tracks.len() as f64])?;
        for (place, track) in tracks.iter().rev().enumerate() {
            let low = place as f64;
            bar(
                &chart,
                [(0.0, low), (steps, low + 0.85)],
                GRID.mix(0.5).filled(),
            )?;
            for (number, step) in &track.steps {
                let left = f64::from(*number);
                let high = low + 0.85 * step.held.clamp(0.0, 1.0);
                bar(
                    &chart,
                    [(left, low), (left + 1.0, high)],
                    colour_of(&step.user).filled(),
                )?;
            }
            label_beside(canvas, &chart, &format!("GPU {}", track.label), low + 0.4)?;
        }
        let end = timeline
            .start
            .saturating_add(timeline.steps.saturating_mul(timeline.step_seconds));
        label_below(
            canvas,
            &chart,
            &calendar::date(timeline.start),
            0.0,
            HPos::Left,
        )?;
        label_below(
            canvas,
            &chart,
            &calendar::date(end.saturating_sub(timeline.step_seconds)),
            steps,
            HPos::Right,
        )
    })
}

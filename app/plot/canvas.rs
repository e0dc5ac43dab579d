//! A list of shapes, and its PNG or SVG. The font is inside the program, so a host needs none.

use ab_glyph::{Font, FontRef, ScaleFont};
use anyhow::{Result, anyhow};
use plotters::prelude::{BitMapBackend, DrawingBackend, RGBAColor, SVGBackend, ShapeStyle};
use plotters::style::text_anchor::{HPos, Pos, VPos};
use plotters::style::{Color, FontDesc, FontFamily, FontStyle};

use super::Rgb;

/// A PNG is drawn this many times as large and then shrunk, which smooths its lines.
const FINER: i32 = 2;
/// An SVG's viewer has its own fonts. These are about as wide as the one that the layout is measured in.
const FAMILIES: &str = "DejaVu Sans, Verdana, sans-serif";
/// `plotters` takes a font's size to be this many em.
const EM: f64 = 1.24;

/// A kind of picture file.
#[derive(Clone, Copy)]
pub enum Format {
    Png,
    Svg,
}

/// In pixels from the top left.
pub(super) type Place = (f64, f64);

pub(super) enum Shape {
    Box(Place, Place),
    /// With its width in pixels.
    Path(Vec<Place>, f64),
    /// The place is halfway up the text, and `align` of the way along it. The size is in pixels to the em.
    Text {
        text: String,
        at: Place,
        align: f64,
        size: f64,
    },
}

pub(super) struct Canvas {
    size: (u32, u32),
    font: FontRef<'static>,
    /// Each with its colour and opacity.
    shapes: Vec<(Shape, RGBAColor)>,
}

impl Canvas {
    pub fn new(size: (u32, u32)) -> Result<Canvas> {
        let mut canvas = Canvas {
            size,
            font: FontRef::try_from_slice(dejavu::sans::regular()).map_err(failed)?,
            shapes: Vec::new(),
        };
        canvas.add(Shape::Box((0.0, 0.0), (size.0.into(), size.1.into())), [255; 3], 1.0);
        Ok(canvas)
    }

    pub fn add(&mut self, shape: Shape, [red, green, blue]: Rgb, opacity: f64) {
        self.shapes.push((shape, RGBAColor(red, green, blue, opacity)));
    }

    fn scaled(&self, size: f64) -> ab_glyph::PxScaleFont<&FontRef<'static>> {
        self.font.as_scaled(size as f32 * self.font.height_unscaled() / self.font.units_per_em().unwrap_or(2048.0))
    }

    pub fn width(&self, text: &str, size: f64) -> f64 {
        let font = self.scaled(size);
        text.chars().map(|c| f64::from(font.h_advance(font.glyph_id(c)))).sum()
    }

    pub fn encode(&self, format: Format) -> Result<Vec<u8>> {
        match format {
            Format::Png => self.png(),
            Format::Svg => self.svg(),
        }
    }

    fn svg(&self) -> Result<Vec<u8>> {
        let mut text = String::new();
        let mut svg = SVGBackend::with_string(&mut text, self.size);
        let pixel = |&(x, y): &Place| (x.round() as i32, y.round() as i32);
        for (shape, colour) in &self.shapes {
            let drawn = match shape {
                Shape::Box(a, b) => svg.draw_rect(pixel(a), pixel(b), colour, true),
                Shape::Path(path, width) => svg.draw_path(path.iter().map(pixel), &colour.stroke_width(*width as u32)),
                Shape::Text { text, at, align, size } => {
                    let font = FontDesc::new(FontFamily::Name(FAMILIES), size * EM, FontStyle::Normal);
                    let side = [HPos::Left, HPos::Center, HPos::Right][(align * 2.0) as usize];
                    svg.draw_text(text, &font.color(colour).pos(Pos::new(side, VPos::Center)), pixel(at))
                }
            };
            drawn.map_err(failed)?;
        }
        svg.present().map_err(failed)?;
        drop(svg);
        // Sharp corners would make a spike look higher than it is.
        Ok(text.replacen("<svg ", "<svg stroke-linejoin=\"round\" ", 1).into())
    }

    fn png(&self) -> Result<Vec<u8>> {
        let (width, height, finer) = (self.size.0 as usize, self.size.1 as usize, FINER as usize);
        let mut fine = vec![0; width * height * finer * finer * 3];
        let mut bitmap = BitMapBackend::with_buffer(&mut fine, ((width * finer) as u32, (height * finer) as u32));
        for (shape, colour) in &self.shapes {
            self.paint(&mut bitmap, shape, colour)?;
        }
        drop(bitmap);
        let mut sums = vec![0u16; width * 3];
        let mut pixels = Vec::with_capacity(width * height * 3);
        for rows in fine.chunks(width * 3 * finer * finer) {
            for (at, &value) in rows.iter().enumerate() {
                sums[at / 3 / finer % width * 3 + at % 3] += u16::from(value);
            }
            pixels.extend(sums.iter_mut().map(|sum| (std::mem::take(sum) / (finer * finer) as u16) as u8));
        }
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.size.0, self.size.1);
        encoder.set_color(png::ColorType::Rgb);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&pixels)?;
        writer.finish()?;
        Ok(file)
    }

    fn paint(&self, bitmap: &mut BitMapBackend<'_>, shape: &Shape, colour: &RGBAColor) -> Result<()> {
        let finer = f64::from(FINER);
        let whole = |&(x, y): &Place| (x.round() as i32 * FINER, y.round() as i32 * FINER);
        match shape {
            Shape::Box(a, b) => bitmap.draw_rect(whole(a), whole(b), colour, true).map_err(failed)?,
            Shape::Path(path, width) => {
                // The library's wide paths have spikes at sharp corners, so thin lines are laid side by side.
                let (strokes, style) = ((width * finer) as i32, ShapeStyle::from(colour));
                let fine = |(x, y): Place| ((x * finer) as i32, (y * finer) as i32);
                for (a, b) in path.windows(2).map(|pair| (fine(pair[0]), fine(pair[1]))) {
                    for shift in (0..strokes).map(|stroke| stroke - strokes / 2) {
                        let (x, y) = if (b.1 - a.1).abs() > (b.0 - a.0).abs() { (shift, 0) } else { (0, shift) };
                        bitmap.draw_line((a.0 + x, a.1 + y), (b.0 + x, b.1 + y), &style).map_err(failed)?;
                    }
                }
            }
            // The library's own glyphs ignore their side bearings, which spaces them unevenly.
            Shape::Text { text, at, align, size } => {
                let (font, baseline) = (self.scaled(size * finer), ((at.1 + size * 0.35).round() * finer) as f32);
                let mut x = ((at.0 - align * self.width(text, *size)) * finer) as f32;
                for mut glyph in text.chars().map(|c| font.scaled_glyph(c)) {
                    glyph.position = ab_glyph::point(x, baseline);
                    x += font.h_advance(glyph.id);
                    let Some(outline) = font.outline_glyph(glyph) else { continue };
                    let corner = outline.px_bounds().min;
                    outline.draw(|x, y, cover| {
                        let ink = colour.mix(cover.min(1.0).into()).to_backend_color();
                        _ = bitmap.draw_pixel((corner.x as i32 + x as i32, corner.y as i32 + y as i32), ink);
                    });
                }
            }
        }
        Ok(())
    }
}

fn failed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot draw the plot: {error}")
}

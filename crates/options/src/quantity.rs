//! Whole numbers, amounts of memory and spans of time.

use std::ops::RangeInclusive;

use crate::Invalid;

/// The units that a kind of value may carry.
pub(crate) struct Scale {
    /// From the largest down, each with its size in the smallest.
    units: &'static [(&'static str, u64)],
    /// The size of the unit in which values are kept, and which a bare number has.
    base: u64,
}

pub(crate) const COUNT: Scale = Scale { units: &[], base: 1 };

pub(crate) const KILOBYTES: Scale = Scale {
    units: &[("TB", 1 << 40), ("GB", 1 << 30), ("MB", 1 << 20), ("kB", 1 << 10), ("B", 1)],
    base: 1 << 10,
};

pub(crate) const MILLISECONDS: Scale = Scale {
    units: &[
        ("d", 86_400_000_000),
        ("h", 3_600_000_000),
        ("min", 60_000_000),
        ("s", 1_000_000),
        ("ms", 1_000),
        ("us", 1),
    ],
    base: 1_000,
};

impl Scale {
    pub(crate) fn parse(&self, text: &[u8], range: RangeInclusive<u32>) -> Result<u32, Invalid> {
        let text = str::from_utf8(text).map_err(|_| Invalid::Number)?;
        let is_space = |c: char| c.is_ascii_whitespace() || c == '\x0b';
        let trimmed = text.trim_matches(is_space);
        // A GUC takes ".5", but not with anything before it.
        if trimmed.trim_start_matches(['+', '-']).starts_with('.') && !text.starts_with('.') {
            return Err(Invalid::Number);
        }
        let (number, unit) = split_number(trimmed).ok_or(Invalid::Number)?;
        let value = match unit.trim_start_matches(is_space) {
            "" => number,
            _ if self.units.is_empty() => return Err(Invalid::Number),
            unit => self.convert(number, unit)?,
        };
        let (value, (least, most)) = (value.round_ties_even(), range.into_inner());
        if (f64::from(least)..=f64::from(most)).contains(&value) {
            Ok(value as u32)
        } else {
            Err(Invalid::Range { least: self.show(least), most: self.show(most) })
        }
    }

    fn convert(&self, number: f64, unit: &str) -> Result<f64, Invalid> {
        let names = self.units.iter().map(|(name, _)| *name);
        let position = names.clone().position(|name| name == unit);
        let position = position.ok_or_else(|| Invalid::Unit(names.rev().collect()))?;
        let factor = |(_, size): &(&str, u64)| *size as f64 / self.base as f64;
        let value = number * factor(&self.units[position]);
        // A fraction of one unit means a whole number of the next smaller.
        let step = self.units.get(position + 1).map(factor);
        Ok(step.map_or(value, |step| (value / step).round_ties_even() * step))
    }

    /// As `SHOW` does: in the largest unit that leaves no fraction.
    pub(crate) fn show(&self, value: u32) -> String {
        let amount = u64::from(value) * self.base;
        match self.units.iter().find(|(_, size)| amount > 0 && amount.is_multiple_of(*size)) {
            Some((unit, size)) => format!("{}{unit}", amount / size),
            None => value.to_string(),
        }
    }
}

/// Takes a number as C writes it off the front of `text`.
fn split_number(text: &str) -> Option<(f64, &str)> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let hexadecimal = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    let (number, rest) = match hexadecimal {
        Some(digits) => split_hexadecimal(digits)?,
        None => split_decimal(text)?,
    };
    Some((sign * number, rest))
}

/// A whole number with a leading zero is octal.
fn split_decimal(text: &str) -> Option<(f64, &str)> {
    let radix = if text.starts_with('0') { 8 } else { 10 };
    let (whole, rest) = split_digits(text, radix);
    if !rest.starts_with(['.', 'e', 'E']) {
        return (!whole.is_empty()).then(|| (value_of(whole, radix), rest));
    }
    let rest = rest.strip_prefix('.').map_or(rest, |fraction| split_digits(fraction, 10).1);
    let is_zero = text[..text.len() - rest.len()].bytes().all(|byte| b"0.".contains(&byte));
    let (_, rest) = split_exponent(rest, ['e', 'E']);
    let number: f64 = text[..text.len() - rest.len()].parse().ok()?;
    (is_zero || number >= f64::MIN_POSITIVE).then_some((number, rest))
}

fn split_hexadecimal(text: &str) -> Option<(f64, &str)> {
    let (whole, rest) = split_digits(text, 16);
    if whole.is_empty() {
        return None;
    }
    let Some(rest) = rest.strip_prefix('.') else { return Some((value_of(whole, 16), rest)) };
    let (fraction, rest) = split_digits(rest, 16);
    let (exponent, rest) = split_exponent(rest, ['p', 'P']);
    let fraction = value_of(fraction, 16) / 16_f64.powf(fraction.len() as f64);
    Some(((value_of(whole, 16) + fraction) * exponent.exp2(), rest))
}

/// Gives zero, and takes nothing, if there is no exponent.
fn split_exponent(text: &str, markers: [char; 2]) -> (f64, &str) {
    let exponent = text.strip_prefix(markers).and_then(|signed| {
        let (_, rest) = split_digits(signed.strip_prefix(['+', '-']).unwrap_or(signed), 10);
        Some((signed[..signed.len() - rest.len()].parse().ok()?, rest))
    });
    exponent.unwrap_or((0.0, text))
}

fn split_digits(text: &str, radix: u32) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_digit(radix)).unwrap_or(text.len()))
}

fn value_of(digits: &str, radix: u32) -> f64 {
    let digits = digits.chars().filter_map(|digit| digit.to_digit(radix));
    digits.fold(0.0, |value, digit| value * f64::from(radix) + f64::from(digit))
}

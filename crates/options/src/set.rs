//! The options of one subscription.

use std::ops::RangeInclusive;

use schedule::resolution::Resolution;

use crate::quantity::{COUNT, KILOBYTES, MILLISECONDS};
use crate::word::{ON_ERROR, RESOLUTIONS, parse_boolean, parse_choice, show_boolean, show_choice};
use crate::{Grouping, Invalid, Name, OnError};

/// The largest value that an integer GUC can have.
const GUC_MAX: u32 = i32::MAX.cast_unsigned();

pub const WORKERS: RangeInclusive<u32> = 0..=128;
pub const MEMORY_LIMIT_KB: RangeInclusive<u32> = 1024..=GUC_MAX;
pub const RETENTION_DURATION_MS: RangeInclusive<u32> = 0..=GUC_MAX;
const SET_ASIDE: RangeInclusive<u32> = 0..=GUC_MAX;

/// An option that is `None` follows its GUC.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub workers: Option<u32>,
    pub group_transactions: Option<Grouping>,
    pub memory_limit_kb: Option<u32>,
    pub retain_dead_tuples: Option<bool>,
    /// Zero means no limit.
    pub max_retention_duration_ms: Option<u32>,
    pub conflict_resolution: Option<Resolution>,
    pub pace_reads: Option<bool>,
    pub parallel_copy: Option<bool>,
    pub read_ahead: Option<bool>,
    /// With its schema, as SQL spells it. A dump keeps names, and not OIDs.
    pub log_table: Option<String>,
    pub on_error: Option<OnError>,
    pub max_set_aside: Option<u32>,
}

impl Options {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Sets an option from the text of its value, or resets it. An error changes nothing.
    pub fn set(&mut self, name: Name, value: Option<&[u8]>) -> Result<(), Invalid> {
        match name {
            Name::Workers => assign(&mut self.workers, value, |text| COUNT.parse(text, WORKERS)),
            Name::GroupTransactions => assign(&mut self.group_transactions, value, |text| {
                parse_choice(Grouping::SPELLINGS, text)
            }),
            Name::MemoryLimit => assign(&mut self.memory_limit_kb, value, |text| {
                KILOBYTES.parse(text, MEMORY_LIMIT_KB)
            }),
            Name::RetainDeadTuples => assign(&mut self.retain_dead_tuples, value, parse_boolean),
            Name::MaxRetentionDuration => {
                assign(&mut self.max_retention_duration_ms, value, |text| {
                    MILLISECONDS.parse(text, RETENTION_DURATION_MS)
                })
            }
            Name::ConflictResolution => {
                assign(&mut self.conflict_resolution, value, |text| parse_choice(RESOLUTIONS, text))
            }
            Name::PaceReads => assign(&mut self.pace_reads, value, parse_boolean),
            Name::ParallelCopy => assign(&mut self.parallel_copy, value, parse_boolean),
            Name::ReadAhead => assign(&mut self.read_ahead, value, parse_boolean),
            Name::LogTable => assign(&mut self.log_table, value, |text| {
                let is_name = |name: &&str| !name.is_empty() && !name.contains('\0');
                str::from_utf8(text)
                    .ok()
                    .filter(is_name)
                    .map(str::to_owned)
                    .ok_or(Invalid::TableName)
            }),
            Name::OnError => assign(&mut self.on_error, value, |text| parse_choice(ON_ERROR, text)),
            Name::MaxSetAside => {
                assign(&mut self.max_set_aside, value, |text| COUNT.parse(text, SET_ASIDE))
            }
        }
    }

    /// Sets a duration. It is rounded away from zero, which would mean that there is no limit.
    pub fn set_micros(&mut self, name: Name, micros: i128) -> Result<(), Invalid> {
        if !name.is_duration() {
            return Err(Invalid::NoDuration);
        }
        let millis = micros / 1000 + (micros % 1000).signum();
        self.set(name, Some(millis.to_string().as_bytes()))
    }

    /// The value of an option that is set, as `SHOW` would give it.
    pub fn show(&self, name: Name) -> Option<String> {
        Some(match name {
            Name::Workers => COUNT.show(self.workers?),
            Name::GroupTransactions => {
                show_choice(Grouping::SPELLINGS, self.group_transactions?).to_owned()
            }
            Name::MemoryLimit => KILOBYTES.show(self.memory_limit_kb?),
            Name::RetainDeadTuples => show_boolean(self.retain_dead_tuples?).to_owned(),
            Name::MaxRetentionDuration => MILLISECONDS.show(self.max_retention_duration_ms?),
            Name::ConflictResolution => {
                show_choice(RESOLUTIONS, self.conflict_resolution?).to_owned()
            }
            Name::PaceReads => show_boolean(self.pace_reads?).to_owned(),
            Name::ParallelCopy => show_boolean(self.parallel_copy?).to_owned(),
            Name::ReadAhead => show_boolean(self.read_ahead?).to_owned(),
            Name::LogTable => self.log_table.clone()?,
            Name::OnError => show_choice(ON_ERROR, self.on_error?).to_owned(),
            Name::MaxSetAside => COUNT.show(self.max_set_aside?),
        })
    }
}

pub(crate) fn assign<T>(
    option: &mut Option<T>,
    value: Option<&[u8]>,
    parse: impl FnOnce(&[u8]) -> Result<T, Invalid>,
) -> Result<(), Invalid> {
    *option = value.map(parse).transpose()?;
    Ok(())
}

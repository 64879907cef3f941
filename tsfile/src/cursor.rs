//! Reads bytes and bits, never past the end.

use crate::error::{Error, Result, ensure};

const ENDS_EARLY: &str = "a structure ends early";

/// The bytes not yet read. Numbers of fixed width are big-endian.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, bytes: usize) -> Result<&'a [u8]> {
        match self.0.split_off(..bytes) {
            Some(taken) => Ok(taken),
            None => Err(Error::Corrupt(ENDS_EARLY)),
        }
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// An unsigned number of up to eight bytes.
    #[inline]
    pub fn fixed(&mut self, bytes: usize) -> Result<u64> {
        let mut padded = [0; 8];
        padded[8 - bytes..].copy_from_slice(self.take(bytes)?);
        Ok(u64::from_be_bytes(padded))
    }

    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Corrupt("a number is too long"))
    }

    #[inline]
    pub fn zigzag(&mut self) -> Result<i64> {
        let value = self.varint()?;
        Ok((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    /// A length or a count, as a varint.
    pub fn size(&mut self) -> Result<usize> {
        let size = self.varint()?;
        ensure(size <= i32::MAX as u64, "a length is out of range")?;
        Ok(size as usize)
    }

    /// The bytes after their length, which is a varint.
    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let bytes = self.size()?;
        self.take(bytes)
    }

    /// The bytes after their length, which has four bytes. A negative one is no bytes.
    pub fn int_sized(&mut self) -> Result<&'a [u8]> {
        let bytes = self.fixed(4)? as i32;
        self.take(bytes.max(0) as usize)
    }

    /// The bytes after their length, which is a signed varint. A negative one is NULL.
    #[inline]
    pub fn nullable(&mut self) -> Result<Option<&'a [u8]>> {
        let bytes = usize::try_from(self.zigzag()?).ok();
        bytes.map(|bytes| self.take(bytes)).transpose()
    }

    pub fn name(&mut self) -> Result<&'a str> {
        text(self.nullable()?.unwrap_or_default())
    }
}

pub(crate) fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| Error::Corrupt("a name or a tag is not UTF-8"))
}

/// Bits, the most significant first. Past the end they are zero, until [`Self::finish`] says so.
pub(crate) struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Bits<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// The next 64 bits.
    #[inline(always)]
    pub fn peek(&self) -> u64 {
        let (byte, bit) = (self.at / 8, self.at % 8);
        let [word @ .., next]: [u8; 9] = match self.bytes.get(byte..byte + 9) {
            Some(nine) => std::array::from_fn(|at| nine[at]),
            None => padded(self.bytes, byte),
        };
        u64::from_be_bytes(word) << bit | u64::from(next) >> (8 - bit)
    }

    #[inline(always)]
    pub fn skip(&mut self, bits: u32) {
        self.at += bits as usize;
    }

    /// From 0 to 64 bits.
    #[inline(always)]
    pub fn read(&mut self, bits: u32) -> u64 {
        let value = self.peek().unbounded_shr(64 - bits);
        self.skip(bits);
        value
    }

    /// What follows the last byte touched.
    pub fn finish(self) -> Result<Cursor<'a>> {
        let mut rest = Cursor(self.bytes);
        rest.take(self.at.div_ceil(8))?;
        Ok(rest)
    }
}

#[cold]
fn padded(bytes: &[u8], from: usize) -> [u8; 9] {
    std::array::from_fn(|at| bytes.get(from + at).copied().unwrap_or(0))
}

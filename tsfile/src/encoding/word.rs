//! The two widths that every encoding comes in.

/// A Java `int` or `long`, whose arithmetic wraps; or the bits of the float of that width.
pub(crate) trait Word: Copy + Default + PartialEq {
    const BITS: u32;
    const BYTES: usize = Self::BITS as usize / 8;

    /// Keeps the low bits.
    fn of(bits: u64) -> Self;
    fn signed(self) -> i64;
    fn of_float(value: f64) -> Self;
    fn float(self) -> f64;

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self::of(self.signed().wrapping_add(other.signed()) as u64)
    }
}

impl Word for i32 {
    const BITS: u32 = 32;

    fn of(bits: u64) -> Self {
        bits as Self
    }

    fn signed(self) -> i64 {
        self.into()
    }

    fn of_float(value: f64) -> Self {
        (value as f32).to_bits() as Self
    }

    fn float(self) -> f64 {
        f32::from_bits(self as u32).into()
    }
}

impl Word for i64 {
    const BITS: u32 = 64;

    fn of(bits: u64) -> Self {
        bits as Self
    }

    fn signed(self) -> i64 {
        self
    }

    fn of_float(value: f64) -> Self {
        value.to_bits() as Self
    }

    fn float(self) -> f64 {
        f64::from_bits(self as u64)
    }
}

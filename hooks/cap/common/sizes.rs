//! How much of a GPU's memory each kind of request takes. A size too large to count is `u64::MAX`.

const MIB: u64 = 1 << 20;
/// The driver aligns small allocations, and the rows of a pitched one, to this.
const ALIGNMENT: u64 = 512;
const PAGE: u64 = 2 * MIB;

/// `CUDA_ARRAY3D_*` in `cuda.h`.
const LAYERED: u32 = 0x01;
const CUBEMAP: u32 = 0x04;
const SPARSE: u32 = 0x40;
const DEFERRED_MAPPING: u32 = 0x80;

fn round_up(bytes: u64, step: u64) -> u64 {
    bytes.checked_next_multiple_of(step).unwrap_or(u64::MAX)
}

/// Small allocations share a page, and any other has whole pages.
pub fn plain(bytes: u64) -> u64 {
    round_up(bytes, if bytes > MIB { PAGE } else { ALIGNMENT })
}

pub fn pitched(row_bytes: u64, rows: u64) -> u64 {
    plain(round_up(row_bytes, ALIGNMENT).saturating_mul(rows))
}

/// A CUDA array. The driver does not say what one takes, so this is an estimate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Array {
    /// Width, height and depth. A dimension that the array lacks is 0.
    pub extent: [u64; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

impl Array {
    /// With this many mipmap levels. A plain array has one.
    pub fn bytes(self, levels: u32) -> u64 {
        // Such an array is backed by `cuMemCreate`, which is charged itself.
        if self.flags & (SPARSE | DEFERRED_MAPPING) != 0 {
            return 0;
        }
        let [mut width, mut height, mut depth] = self.extent.map(|length| length.max(1));
        let depth_is_layers = self.flags & (LAYERED | CUBEMAP) != 0;
        let mut elements: u64 = 0;
        for _ in 0..levels.max(1) {
            elements = elements.saturating_add(width.saturating_mul(height).saturating_mul(depth));
            if width == 1 && height == 1 && (depth == 1 || depth_is_layers) {
                break;
            }
            width = (width / 2).max(1);
            height = (height / 2).max(1);
            if !depth_is_layers {
                depth = (depth / 2).max(1);
            }
        }
        plain(elements.saturating_mul(self.element_bytes()))
    }

    fn element_bytes(self) -> u64 {
        const LARGEST: u64 = 16;
        let channels = u64::from(self.channels);
        // The numbers are `CU_AD_FORMAT_*`.
        match self.format {
            // Plain and normalised numbers of 8, 16 and 32 bits.
            0x01 | 0x08 | 0xc0..=0xc2 | 0xc6..=0xc8 => channels,
            0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2 * channels,
            0x03 | 0x0a | 0x20 => 4 * channels,
            // Compressed blocks take at most this much.
            0x91..=0x9e => 1,
            // So do the usual formats of video: NV12, and then P010 and P016.
            0xb0 => 2,
            0x9f | 0xa1 => 3,
            _ => LARGEST,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const FLOAT: u32 = 0x20;
    const COMPRESSED: u32 = 0x91;
    const UNKNOWN: u32 = 0xfff;

    #[test]
    fn a_request_is_rounded_as_the_driver_rounds_it() {
        for (asked, taken) in [(0, 0), (1, 512), (MIB, MIB), (MIB + 1, 2 * MIB)] {
            assert_eq!(plain(asked), taken);
        }
        assert_eq!(pitched(513, 4096), 4 * MIB);
        assert_eq!(pitched(1 << 40, 1 << 40), u64::MAX);
    }

    #[test]
    fn an_array_is_the_sum_of_its_levels() {
        for (extent, format, flags, levels, expected) in [
            ([1024, 1024, 0], FLOAT, 0, 1, 8 * MIB),
            ([1024, 1024, 0], FLOAT, 0, 0, 8 * MIB),
            ([1024, 1024, 0], COMPRESSED, 0, 1, MIB),
            ([1024, 1024, 0], UNKNOWN, 0, 1, 16 * MIB),
            ([1024, 1024, 8], FLOAT, 0, 2, 72 * MIB),
            ([1024, 1024, 8], FLOAT, LAYERED, 2, 80 * MIB),
            ([1024, 1024, 0], FLOAT, 0, u32::MAX, 12 * MIB),
            ([1024, 1024, 8], FLOAT, SPARSE, 1, 0),
            ([1024, 1024, 8], FLOAT, DEFERRED_MAPPING, 1, 0),
        ] {
            let array = Array {
                extent,
                format,
                channels: 2,
                flags,
            };
            assert_eq!(array.bytes(levels), expected, "{array:?} {levels}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_size_wraps_round_to_less_than_was_asked(extent: [u64; 3], shift in 0..64u32, levels: u32) {
            let extent = extent.map(|length| (length >> shift).max(1));
            let [width, height, depth] = extent;
            prop_assert!(plain(width) >= width);
            prop_assert!(pitched(width, height) >= width.saturating_mul(height));
            let array = Array { extent, format: FLOAT, channels: 1, flags: 0 };
            prop_assert!(array.bytes(levels) >= width.saturating_mul(height).saturating_mul(depth));
        }
    }
}

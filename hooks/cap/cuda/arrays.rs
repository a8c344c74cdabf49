//! CUDA arrays, which hold textures and surfaces.

use crate::contexts::reserve_here;
use crate::driver;
use crate::reserving::give_back;
use crate::types::{Array2d, Array3d, Handle, Out, Result, answer};
use cap::accounts::Name;
use cap::sizes::Array;

/// With no shape, the driver refuses the call itself.
fn bytes_2d<Length: Copy + Into<u64>>(shape: Option<&Array2d<Length>>) -> u64 {
    let Some(shape) = shape else {
        return 0;
    };
    let array = Array {
        extent: [shape.width.into(), shape.height.into(), 0],
        format: shape.format,
        channels: shape.channels,
        flags: 0,
    };
    array.bytes(1)
}

fn bytes_3d<Length: Copy + Into<u64>>(shape: Option<&Array3d<Length>>, levels: u32) -> u64 {
    let Some(shape) = shape else {
        return 0;
    };
    let array = Array {
        extent: shape.extent.map(Into::into),
        format: shape.format,
        channels: shape.channels,
        flags: shape.flags,
    };
    array.bytes(levels)
}

fn create(array: Out<Handle>, bytes: u64, call: impl FnOnce() -> Result) -> Result {
    let charge = reserve_here(bytes)?;
    call()?;
    charge.keep_as(Name::Array(answer(array)));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuArrayCreate(array: Out<Handle>, shape: Option<&Array2d<u32>>) -> Result {
    create(array, bytes_2d(shape), || {
        driver::cuArrayCreate(array, shape)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuArrayCreate_v2(array: Out<Handle>, shape: Option<&Array2d<u64>>) -> Result {
    create(array, bytes_2d(shape), || {
        driver::cuArrayCreate_v2(array, shape)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuArray3DCreate(array: Out<Handle>, shape: Option<&Array3d<u32>>) -> Result {
    create(array, bytes_3d(shape, 1), || {
        driver::cuArray3DCreate(array, shape)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuArray3DCreate_v2(array: Out<Handle>, shape: Option<&Array3d<u64>>) -> Result {
    create(array, bytes_3d(shape, 1), || {
        driver::cuArray3DCreate_v2(array, shape)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMipmappedArrayCreate(
    array: Out<Handle>,
    shape: Option<&Array3d<u64>>,
    levels: u32,
) -> Result {
    let charge = reserve_here(bytes_3d(shape, levels))?;
    driver::cuMipmappedArrayCreate(array, shape, levels)?;
    charge.keep_as(Name::MipmappedArray(answer(array)));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuArrayDestroy(array: Handle) -> Result {
    give_back(&[Name::Array(array)], || driver::cuArrayDestroy(array))
}

#[unsafe(no_mangle)]
extern "C" fn cuMipmappedArrayDestroy(array: Handle) -> Result {
    give_back(&[Name::MipmappedArray(array)], || {
        driver::cuMipmappedArrayDestroy(array)
    })
}

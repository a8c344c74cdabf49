//! Chooses between the host's libcuda and the newer one that a CUDA image brings along.
//!
//! NVIDIA calls the second forward compatibility. It works only on data-centre GPUs, and only with
//! the driver releases that the image lists.

use super::{ContainerFacts, LIBRARY_SEARCH, is_in_lease_folder};
use crate::error::{Error, Result};
use crate::model::driver::{CudaVersion, release_of};
use crate::model::gpu::{Gpu, Inventory};
use crate::model::request::{Compat, Key, Request};
use crate::model::units;
use crate::text::excerpt;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

/// Where NVIDIA's CUDA images have their own libcuda.
const USUAL_FOLDER: &str = "/usr/local/cuda/compat";
/// This variable's value is like `cuda>=13.0 brand=tesla,driver>=535,driver<536`, where any one clause
/// must hold.
const REQUIREMENT: &str = "NVIDIA_REQUIRE_CUDA";
const MAX_OWN_FOLDERS: usize = 3;
const MAX_FOLDER_BYTES: usize = 1024;

/// The CUDA that an image with this env was built for.
pub fn needed_cuda(env: &BTreeMap<String, String>) -> Option<CudaVersion> {
    let variable = |name| env.get(name).map_or("", String::as_str);
    let clauses = variable(REQUIREMENT).split_whitespace();
    let required = clauses.filter_map(|clause| term(clause, "cuda>="));
    let named = required.chain([variable("CUDA_VERSION")]);
    named.filter_map(CudaVersion::parse).max()
}

/// The directories of the image to search before the host's driver, in order. It is an error if the
/// image can run on neither.
pub fn folders(
    request: &Request,
    container: &ContainerFacts,
    driver: &Inventory,
    gpu: &Gpu,
) -> Result<Vec<String>> {
    let image = Image::of(container);
    match request.compat {
        Compat::Never => return Ok(Vec::new()),
        Compat::Always => return Ok(image.all_folders()),
        Compat::Auto => {}
    }
    let (Some(needed), Some(offered)) = (image.cuda, driver.cuda_version) else {
        return Ok(Vec::new());
    };
    if needed <= offered {
        return Ok(Vec::new());
    }

    let line = ProductLine::of(gpu);
    let support = image.support_for(&driver.driver_version);
    let obstacle = match (line, support) {
        (ProductLine::Consumer, _) => Some(format!("does not work on {}", excerpt(&gpu.name))),
        (_, Support::Unlisted) => Some("is not made for this driver".to_owned()),
        _ => None,
    };
    // Within one major release, the host's libcuda runs nearly everything, and so is the safer guess.
    let host_suffices = needed.major == offered.major;
    let is_sure_to_work = line == ProductLine::DataCentre && support == Support::Listed;
    match obstacle {
        None if host_suffices && !is_sure_to_work => Ok(image.own_folders),
        None => Ok(image.all_folders()),
        Some(_) if host_suffices || image.waives_check => Ok(Vec::new()),
        Some(obstacle) => Err(Error::request(format!(
            "the image needs CUDA {needed}, but driver {} runs only CUDA {offered}, and the image's own libcuda {obstacle}",
            driver.driver_version
        ))
        .with_remedy(format!(
            "use an image for CUDA {}, or upgrade the driver. To start it anyway, add {}=false",
            offered.major,
            Key::Compat
        ))),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum ProductLine {
    Consumer,
    /// NVIDIA supports forward compatibility on only some of these.
    Workstation,
    DataCentre,
}

impl ProductLine {
    fn of(gpu: &Gpu) -> Self {
        let has_any = |words: &[&str]| {
            let mut name = gpu.name.split_whitespace();
            name.any(|word| words.iter().any(|known| word.eq_ignore_ascii_case(known)))
        };
        if has_any(&["GeForce", "TITAN"]) {
            return Self::Consumer;
        }
        if has_any(&[
            "RTX", "Quadro", "T400", "T500", "T550", "T600", "T1000", "T1200",
        ]) {
            return Self::Workstation;
        }
        Self::DataCentre
    }
}

/// What an image says about its own libcuda on one release of the driver.
#[derive(Clone, Copy, PartialEq)]
enum Support {
    Listed,
    Unlisted,
    /// The image lists no release at all.
    Unknown,
}

/// What an image's env says about it.
struct Image {
    cuda: Option<CudaVersion>,
    driver_releases: Vec<Range<u32>>,
    waives_check: bool,
    /// The `compat` directories that are on its library path already. NGC's entrypoint fills one.
    own_folders: Vec<String>,
}

impl Image {
    fn of(container: &ContainerFacts) -> Self {
        let variable = |name| container.variable(name).unwrap_or_default();
        let clauses = variable(REQUIREMENT).split_whitespace();
        Self {
            cuda: needed_cuda(&container.env),
            driver_releases: clauses.filter_map(driver_releases).collect(),
            waives_check: units::boolean(variable("NVIDIA_DISABLE_REQUIRE")).unwrap_or(false),
            own_folders: variable(LIBRARY_SEARCH)
                .split(':')
                .filter(|folder| is_compat_folder(folder))
                .take(MAX_OWN_FOLDERS)
                .map(String::from)
                .collect(),
        }
    }

    fn support_for(&self, driver_version: &str) -> Support {
        let release = release_of(driver_version).unwrap_or_default();
        if self.driver_releases.is_empty() {
            return Support::Unknown;
        }
        let mut ranges = self.driver_releases.iter();
        if ranges.any(|listed| listed.contains(&release)) {
            return Support::Listed;
        }
        Support::Unlisted
    }

    fn all_folders(mut self) -> Vec<String> {
        if !self.own_folders.iter().any(|folder| folder == USUAL_FOLDER) {
            self.own_folders.push(USUAL_FOLDER.into());
        }
        self.own_folders
    }
}

/// What follows `start` in one of a clause's terms.
fn term<'a>(clause: &'a str, start: &str) -> Option<&'a str> {
    clause.split(',').find_map(|term| term.strip_prefix(start))
}

fn driver_releases(clause: &str) -> Option<Range<u32>> {
    let first = release_of(term(clause, "driver>=")?)?;
    let end = term(clause, "driver<").and_then(release_of);
    Some(first..end.unwrap_or(u32::MAX))
}

/// The directory becomes a link's target, so it must be fit to be one.
fn is_compat_folder(folder: &str) -> bool {
    let path = Path::new(folder);
    let is_fit = path.is_absolute() && folder.len() <= MAX_FOLDER_BYTES && !folder.contains('\0');
    is_fit && !is_in_lease_folder(path) && path.iter().any(|part| part == "compat")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::request;

    const CUDA_13: &str = "NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=tesla,driver>=535,driver<536";
    const CUDA_12_8: &str = "NVIDIA_REQUIRE_CUDA=cuda>=12.8 brand=tesla,driver>=535,driver<536";
    const NGC_FOLDER: &str = "/usr/local/cuda/compat/lib";
    const NGC_PATH: &str = "LD_LIBRARY_PATH=/usr/local/cuda/compat/lib:/usr/local/nvidia/lib";

    /// On a driver that runs CUDA 12.2.
    fn choose(compat: &str, env: &[&str], release: u32, gpu: &str) -> Result<Vec<String>> {
        let variables = env.iter().filter_map(|entry| entry.split_once('='));
        let container = ContainerFacts {
            env: variables
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            ..ContainerFacts::default()
        };
        let driver = Inventory {
            driver_version: format!("{release}.1"),
            cuda_version: CudaVersion::parse("12.2"),
            ..Inventory::default()
        };
        let gpu = Gpu {
            name: gpu.into(),
            ..Gpu::default()
        };
        folders(
            &request(&format!("count=1 compat={compat}")),
            &container,
            &driver,
            &gpu,
        )
    }

    #[test]
    fn the_images_libcuda_is_used_where_it_is_newer_and_can_work() {
        let cases: [(&[&str], u32, &str, &[&str]); 12] = [
            (&[], 535, "A100", &[]),
            (&["CUDA_VERSION=12.2.2", NGC_PATH], 535, "A100", &[]),
            (&["CUDA_VERSION=banana"], 535, "A100", &[]),
            (&[CUDA_13], 535, "A100", &[USUAL_FOLDER]),
            (&[CUDA_13], 535, "RTX A6000", &[USUAL_FOLDER]),
            (
                &["CUDA_VERSION=13.0.1", NGC_PATH],
                545,
                "A100",
                &[NGC_FOLDER, USUAL_FOLDER],
            ),
            (&[CUDA_12_8], 535, "A100", &[USUAL_FOLDER]),
            (&[CUDA_12_8], 545, "A100", &[]),
            (&[CUDA_12_8], 535, "RTX A6000", &[]),
            (&[CUDA_12_8, NGC_PATH], 535, "GeForce RTX 4090", &[]),
            (&["CUDA_VERSION=12.8", NGC_PATH], 535, "A100", &[NGC_FOLDER]),
            (&[CUDA_13, "NVIDIA_DISABLE_REQUIRE=1"], 545, "A100", &[]),
        ];
        for (env, release, gpu, expected) in cases {
            assert_eq!(
                choose("auto", env, release, gpu).unwrap(),
                expected,
                "{env:?} {release} {gpu}"
            );
        }
    }

    #[test]
    fn an_image_that_cannot_run_is_refused_with_both_versions() {
        for (release, gpu, why) in [
            (535, "GeForce RTX 4090", "does not work on GeForce RTX 4090"),
            (545, "A100", "is not made for this driver"),
        ] {
            let expected = format!(
                "the image needs CUDA 13.0, but driver {release}.1 runs only CUDA 12.2, and the image's own libcuda {why}"
            );
            assert_eq!(
                choose("auto", &[CUDA_13], release, gpu)
                    .unwrap_err()
                    .summary,
                expected
            );
        }
    }

    #[test]
    fn the_annotation_overrules_the_image() {
        assert_eq!(choose("true", &[], 535, "TITAN V").unwrap(), [USUAL_FOLDER]);
        assert_eq!(choose("no", &[CUDA_13], 545, "A100"), Ok(Vec::new()));
    }
}

//! Finds the files. Clusterman takes the names of the cluster and the pool from `<cluster>/<pool>.kubernetes`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ebbtide_formats::text::printable;
use ebbtide_model::{UsageError, keys};
use walkdir::WalkDir;

use super::Request;

const SERVICE_FILE: &str = "clusterman.yaml";
const MESOS: &str = "it is a Mesos pool, and ebbtide scales only Kubernetes";
/// From the service file's folder to `clusterman-clusters/<cluster>/<pool>.kubernetes`.
const DEPTH: usize = 3;

pub struct Sources {
    pub cluster: String,
    /// By name.
    pub pools: BTreeMap<String, PathBuf>,
    pub service: Option<PathBuf>,
    /// The other files in the cluster's folder, each with why it is not read.
    pub skipped: Vec<(PathBuf, &'static str)>,
}

fn wrong(path: &Path, problem: impl std::fmt::Display) -> UsageError {
    UsageError(printable(&format!("{}: {problem}", path.display())).into_owned())
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension == wanted)
}

fn text(name: Option<&OsStr>) -> String {
    name.unwrap_or_default().to_string_lossy().into_owned()
}

impl Sources {
    pub fn find(request: &Request) -> Result<Self, UsageError> {
        let path = request.path.as_path();
        let is_folder = path.metadata().map_err(|error| wrong(path, error))?.is_dir();
        let (folder, files) = if is_folder {
            cluster_folder(path, request.cluster.as_deref())?
        } else if has_extension(path, "mesos") {
            return Err(wrong(path, MESOS));
        } else if path.ends_with(SERVICE_FILE) {
            return Err(wrong(
                path,
                "this is the service file; name a pool file or their folder, and this as --service",
            ));
        } else {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            (folder.unwrap_or(Path::new(".")).to_owned(), vec![path.to_owned()])
        };
        // `.` has no name, and a link keeps its own.
        let named = if folder.file_name().is_some() { std::path::absolute(&folder) } else { folder.canonicalize() };
        let folder = named.map_err(|error| wrong(&folder, error))?;
        let beside = || folder.ancestors().take(DEPTH).map(|it| it.join(SERVICE_FILE)).find(|it| it.is_file());
        let mut sources = Self {
            cluster: request.cluster.clone().unwrap_or_else(|| text(folder.file_name())),
            pools: BTreeMap::new(),
            service: request.service.clone().or_else(beside),
            skipped: Vec::new(),
        };
        if sources.cluster.is_empty() {
            return Err(wrong(path, "no folder names its cluster; name that with --cluster"));
        }
        for file in files {
            sources.add(file, !is_folder)?;
        }
        Ok(sources)
    }

    fn add(&mut self, file: PathBuf, was_named: bool) -> Result<(), UsageError> {
        if was_named || has_extension(&file, "kubernetes") {
            let name = text(file.file_stem());
            if name.is_empty() || !keys::is_label_value(&name) {
                return Err(wrong(&file, "its name is the pool's, and no label could hold that; rename the file"));
            }
            self.pools.insert(name, file);
        } else if has_extension(&file, "mesos") {
            self.skipped.push((file, MESOS));
        } else if self.service.as_ref().is_none_or(|it| it.canonicalize().ok() != file.canonicalize().ok()) {
            self.skipped.push((file, "Clusterman reads a pool only from <pool>.kubernetes"));
        }
        Ok(())
    }
}

/// The one folder at or below `path` that holds the cluster's pool files, and all its files.
fn cluster_folder(path: &Path, cluster: Option<&str>) -> Result<(PathBuf, Vec<PathBuf>), UsageError> {
    let mut folders = BTreeMap::<PathBuf, Vec<PathBuf>>::new();
    let walk = WalkDir::new(path).max_depth(DEPTH).follow_links(true).sort_by_file_name().into_iter();
    // A mounted ConfigMap has each file a second time, under `..data`.
    for entry in walk.filter_entry(|it| it.depth() == 0 || !it.file_name().to_string_lossy().starts_with('.')) {
        let entry = entry.map_err(|error| wrong(path, error))?;
        if let Some(folder) = entry.path().parent().filter(|_| entry.file_type().is_file()) {
            folders.entry(folder.to_owned()).or_default().push(entry.path().to_owned());
        }
    }
    folders.retain(|_, files| files.iter().any(|file| has_extension(file, "kubernetes")));
    let all = Vec::from_iter(folders.keys().map(|folder| folder.display().to_string())).join(", ");
    if let Some(cluster) = cluster {
        let is_own = |folder: &Path| folder.file_name().is_some_and(|name| name == cluster);
        let has_own = folders.keys().any(|folder| is_own(folder));
        folders.retain(|folder, _| if has_own { is_own(folder) } else { folder == path });
    }
    match (folders.pop_first(), folders.is_empty()) {
        (Some(only), true) => Ok(only),
        _ if all.is_empty() => Err(wrong(path, "it holds no <pool>.kubernetes file; name a pool's file itself")),
        _ => Err(wrong(path, format!("a config is for one cluster; name one of these, or give --cluster: {all}"))),
    }
}

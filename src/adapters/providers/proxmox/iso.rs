//! Writes an ISO 9660 (ECMA-119) volume with a few files in its root, and Joliet names for them.
//!
//! NoCloud also takes FAT, but Talos 1.12.0 to 1.12.2 cannot mount that from a CD drive, which is read-only.

const SECTOR: usize = 2048;
/// After 16 unused sectors come the two volume descriptors and their terminator.
const FIRST_TREE: usize = 19;
/// Each tree has a path table in either byte order, and its root directory.
const TREE_SECTORS: usize = 3;
const FIRST_FILE: usize = FIRST_TREE + 2 * TREE_SECTORS;
const PATH_TABLE_BYTES: usize = 10;
/// 1 January 2000, as years since 1900, month, day, time and offset.
const RECORDED: [u8; 7] = [100, 1, 1, 0, 0, 0, 0];

/// The two directory trees, which name the same data. Each value is the type of the tree's volume descriptor.
#[derive(Clone, Copy, PartialEq)]
enum Tree {
    Primary = 1,
    Joliet = 2,
}

/// The names are short and ASCII, and so few that their records fit in one sector.
pub fn image(label: &str, files: &[(&str, String)]) -> Vec<u8> {
    let mut image = vec![0; FIRST_FILE * SECTOR];
    let mut extents = Vec::new();
    for (name, text) in files {
        extents.push((*name, image.len() / SECTOR, text.len()));
        image.extend(text.as_bytes());
        image.resize(image.len().next_multiple_of(SECTOR), 0);
    }
    extents.sort_unstable();
    let sectors = image.len() / SECTOR;
    for (index, tree) in [Tree::Primary, Tree::Joliet].into_iter().enumerate() {
        let tables = FIRST_TREE + index * TREE_SECTORS;
        let root = tables + 2;
        put(&mut image, (16 + index) * SECTOR, &tree.descriptor(label, sectors, tables, root));
        put(&mut image, tables * SECTOR, &[&[1, 0][..], &(root as u32).to_le_bytes(), &[1, 0]].concat());
        put(&mut image, (tables + 1) * SECTOR, &[&[1, 0][..], &(root as u32).to_be_bytes(), &[0, 1]].concat());
        // The names 0 and 1 stand for "." and "..".
        let dots = [0, 1].map(|name| record(&[name], root, SECTOR, true));
        let entries = extents.iter().map(|(name, sector, size)| record(&tree.file_name(name), *sector, *size, false));
        put(&mut image, root * SECTOR, &dots.into_iter().chain(entries).flatten().collect::<Vec<_>>());
    }
    put(&mut image, 18 * SECTOR, b"\xffCD001\x01");
    image
}

impl Tree {
    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Primary => text.into(),
            Self::Joliet => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }

    /// A Linux without Joliet shows `USER-DATA.;1` as `user-data`, so the hyphen stays though the standard lacks it.
    fn file_name(self, name: &str) -> Vec<u8> {
        if self == Self::Primary { format!("{}.;1", name.to_uppercase()).into() } else { self.encode(name) }
    }

    fn descriptor(self, label: &str, sectors: usize, tables: usize, root: usize) -> Vec<u8> {
        let mut bytes = vec![0; SECTOR];
        let mut set = |offset: usize, value: &[u8]| put(&mut bytes, offset, value);
        set(0, &[self as u8]);
        set(1, b"CD001\x01");
        // The identifiers of the system, the volume, its set, its makers and three files are padded with spaces.
        for (offset, width, text) in
            [(8, 32, ""), (40, 32, label), (190, 512, ""), (702, 37, ""), (739, 37, ""), (776, 37, "")]
        {
            set(offset, &self.encode(&format!("{text:width$}"))[..width]);
        }
        set(80, &in_both_orders(sectors));
        if self == Self::Joliet {
            set(88, b"%/E");
        }
        // It is volume 1 of 1, with blocks of 2048 bytes.
        set(120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
        set(132, &in_both_orders(PATH_TABLE_BYTES));
        set(140, &(tables as u32).to_le_bytes());
        set(148, &(tables as u32 + 1).to_be_bytes());
        set(156, &record(&[0], root, SECTOR, true));
        // Four dates that are not specified, and the version of the file structure.
        set(813, &b"0000000000000000\0".repeat(4));
        set(881, &[1]);
        bytes
    }
}

/// A directory record, which has an even length.
fn record(name: &[u8], sector: usize, size: usize, is_directory: bool) -> Vec<u8> {
    let length = (33 + name.len()).next_multiple_of(2);
    let flags = if is_directory { 2 } else { 0 };
    let mut bytes = [
        &[length as u8, 0][..],
        &in_both_orders(sector),
        &in_both_orders(size),
        &RECORDED,
        &[flags, 0, 0, 1, 0, 0, 1, name.len() as u8],
        name,
    ]
    .concat();
    bytes.resize(length, 0);
    bytes
}

fn in_both_orders(number: usize) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}

fn put(bytes: &mut [u8], offset: usize, value: &[u8]) {
    bytes[offset..][..value.len()].copy_from_slice(value);
}

//! Recognises axes that have no labels by their names.

use crate::model::paths::base_name;

/// Words for a time or a place, as the common models and instruments spell them. Single letters are left out,
/// since `t` and `z` are as often a temperature and a geopotential; such axes are known by being monotonic.
const AXES: &str = "time times timestamp timestamps datetime date dates epoch mjd jd xtime \
    lat lats latitude latitudes lon lons longitude longitudes \
    xlat xlon xlong tlat tlon tlong ulat ulon ulong clat clon vlat vlon rlat rlon geolat geolon \
    coord coords coordinate coordinates";
/// A name that ends in one of these words holds the edges of cells, whatever their axis is.
const BOUNDS: &str = "bnd bnds bounds";
/// These words follow an axis's name to say where on the grid the axis lies, or in which units.
const QUALIFIERS: &str = "cell cells edge edges face faces node nodes vertex vertices corner corners \
    center centers centre centres centered instant counter rho psi deg rad b c d m t u v w x y z";

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Splits a name at every character that is not a letter, and where a capital follows a small letter.
fn words(name: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for mut rest in name.split(|letter: char| !letter.is_alphabetic()) {
        let is_hump = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        while let Some(at) = rest.as_bytes().windows(2).position(is_hump) {
            words.push(&rest[..=at]);
            rest = &rest[at + 1..];
        }
        if !rest.is_empty() {
            words.push(rest);
        }
    }
    words
}

/// Returns whether a dataset is named like an axis. For a vector, any word of the name counts. For other
/// arrays only the last word that is not a qualifier counts, so that a field such as `time_mean_pressure`
/// is rounded.
pub(super) fn is_axis_name(path: &str, is_vector: bool) -> bool {
    let words = words(base_name(path));
    if is_vector && words.iter().any(|word| is_in(AXES, word)) {
        return true;
    }
    let noun = words.iter().rfind(|word| !is_in(QUALIFIERS, word));
    noun.is_some_and(|noun| is_in(AXES, noun) || is_in(BOUNDS, noun))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_are_told_from_fields_by_whole_words() {
        for name in
            "time g/Time lat nav_lon lonCell XLAT_U lat_rho lon2d time_bnds lev_bounds x_coords".split(' ')
        {
            assert!(is_axis_name(name, false), "{name}");
        }
        for name in "t z u latent_heat longwave time_mean_pressure lat/T lifetime platform".split(' ') {
            assert!(!is_axis_name(name, false), "{name}");
        }
        assert!(is_axis_name("time_utc", true) && !is_axis_name("latent_heat", true));
    }
}

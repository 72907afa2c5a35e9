"""Time zones as text that pandas reads back as the same zone."""

import datetime as dt


def zone_name(zone: dt.tzinfo | None) -> str:
    """A region's key, or a fixed offset such as UTC+01:00. Empty for no zone."""
    if zone is None:
        return ""
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    if key:
        return str(key)
    # dateutil's regions print as the path of their file.
    if region := str(zone).partition("zoneinfo/")[2].rstrip("')"):
        return region
    # A fixed offset may bear any name, even that of a region with summer time.
    offset = zone.utcoffset(None)
    return str(zone) if offset is None else str(dt.timezone(offset))

"""CF attributes of the variables that the datasets share."""

LATITUDE = {"standard_name": "latitude", "units": "degrees_north"}
LONGITUDE = {"standard_name": "longitude", "units": "degrees_east"}
ATTRIBUTES = {
    name: {"long_name": name.replace("_", " "), "standard_name": standard_name, "units": units}
    for name, standard_name, units in [
        ("temperature", "air_temperature", "degC"),
        ("dew_point", "dew_point_temperature", "degC"),
        ("pressure", "air_pressure_at_mean_sea_level", "hPa"),
        ("wind_speed", "wind_speed", "m s-1"),
        ("humidity", "relative_humidity", "%"),
        ("precipitation", "lwe_thickness_of_precipitation_amount", "mm"),
        ("visibility", "visibility_in_air", "km"),
    ]
}

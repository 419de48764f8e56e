"""The functions behind the activities of the shipping module."""


class NoCarrier(Exception):
    pass


def dispatch(order_id: str, region: str) -> dict[str, str]:
    if region == "AQ":
        raise NoCarrier("nobody delivers to Antarctica")
    return {"tracking": f"{region}-{order_id}"}

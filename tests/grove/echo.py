def keywords(**fields):
    return fields["class"]

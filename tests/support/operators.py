def pod_templates(value):
    """Every pod template, wherever a kind keeps them."""
    if isinstance(value, dict) and "containers" in value.get("spec", ()):
        return [value]
    children = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    )
    return [template for child in children for template in pod_templates(child)]

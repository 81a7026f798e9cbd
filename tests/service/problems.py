def problem_detail(response, status):
    """Checks that the response is a problem document with the status."""
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    return response.json()["detail"]
